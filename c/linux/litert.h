/* A model file's network in LiteRT, on one thread. */
#ifndef W2L_LITERT_H
#define W2L_LITERT_H

#include "metadata.h"

typedef struct {
    void *environment, *model, *options, *compiled;
    const w2l_model *about;
    int frames;                       /* that the first input is sized for */
    void *buffers[2][MAX_STATES + 1]; /* inputs, then outputs */
    size_t sizes[2][MAX_STATES + 1];
} w2l_litert;

/* Completes `tables` from the tensors. `file` must outlive `net`. Returns NULL, or what is wrong.
 */
const char *w2l_litert_open(w2l_litert *net, const uint8_t *file, size_t size, w2l_tables *tables);

/* As w2l_network. */
int w2l_litert_run(w2l_litert *net, int frames, uint8_t *const *inputs, uint8_t *const *outputs);

void w2l_litert_close(w2l_litert *net);

#endif
