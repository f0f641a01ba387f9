/* Read a w2l_model from the bytes of a .tflite file. Each function returns NULL, or what is wrong.
 */
#ifndef W2L_METADATA_H
#define W2L_METADATA_H

#include "w2l.h"

enum { MAX_FFT = 8192, MAX_BANDS = 256, MAX_CLASSES = 20001, MAX_STATES = 1024 };

/* A model, and the tables that it points to. It is large, so keep it off the stack. */
typedef struct {
    w2l_model model;
    w2l_real window[MAX_FFT], band_weights[2 * MAX_FFT], dct[MAX_BANDS * MAX_BANDS];
    w2l_real mean[MAX_BANDS], deviation[MAX_BANDS];
    uint16_t first_bins[MAX_BANDS], band_lengths[MAX_BANDS];
    char spellings[MAX_CLASSES][5];
    const char *letters[MAX_CLASSES];
    w2l_state states[MAX_STATES];
} w2l_tables;

/* All but the grids and the state, which the tensors give. chunk_frames is 0 for free shapes. */
const char *w2l_read_metadata(const uint8_t *file, size_t size, w2l_tables *tables);

#endif
