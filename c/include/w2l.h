/* w2l on a device: samples in, text out. C99, with no allocation and no global state.
 *
 * The library is the front end, the streaming state, greedy decoding and the search for commands.
 * The network runs wherever you like, behind one callback. See docs/porting.md. */
#ifndef W2L_H
#define W2L_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The front end works in float32, which now and then puts an input one code from Python's. Define
 * W2L_DOUBLE, for the library and for all that includes this file, to get Python's codes. */
#ifdef W2L_DOUBLE
typedef double w2l_real;
#else
typedef float w2l_real;
#endif

/* A tensor's code c stands for scale * (c - zero_point). */
typedef struct {
    float scale;
    int zero_point;
} w2l_grid;

typedef struct {
    int size; /* in bytes */
    int zero_point;
} w2l_state;

/* The model file's metadata and grids. `w2l export export=micro` writes one as C source. */
typedef struct {
    int sample_rate, hop, fft_size, window_length;
    const w2l_real *window;
    int bands;
    const uint16_t *first_bins, *band_lengths;
    const w2l_real *band_weights; /* band after band */
    w2l_real floor;
    int cepstra; /* rows of dct, or 0 for log-mel */
    const w2l_real *dct, *mean, *deviation;

    int stride, look_ahead, receptive_field;
    int chunk_frames;   /* input frames for each call of the network; a multiple of stride */
    int classes, space; /* the blank is the last class */
    const char *const *letters;    /* each class but the blank, in UTF-8 */
    double start_shift, end_shift; /* seconds from a word's outer letters to its sound's ends */
    w2l_grid input, output;
    int state_count; /* 0 for a file that takes whole utterances */
    const w2l_state *states;
} w2l_model;

typedef struct {
    int first_byte, bytes; /* its place in the text */
    double start, end;     /* seconds */
} w2l_word;

typedef struct {
    const char *name, *value; /* a number's value is its digits */
    const char *json;         /* the value again, which tells "20" from 20 */
} w2l_slot;

/* An utterance. It lives in the recogniser, and is good until the next call. */
typedef struct {
    const char *text;
    const w2l_word *words;
    int word_count;
    const char *intent; /* NULL unless it comes from a grammar of intents */
    const w2l_slot *slots;
    int slot_count;
} w2l_text;

/* Commands or a wake word. It points into the bytes that it was read from. */
typedef struct {
    const int32_t *first_arcs, *ends, *arcs, *marks;
    const char *text;
    int longest, leniency, listed;
} w2l_grammar;

/* Takes what `w2l grammar` wrote, aligned to 4 bytes. Returns NULL, or what is wrong with it. */
const char *w2l_read_grammar(const void *bytes, size_t size, const w2l_model *model,
                             w2l_grammar *grammar);

/* Runs the network on `frames` frames. Tensor 0 is the features and the logits, and the others are
 * state. With state, `frames` is chunk_frames in all calls but the last, and there is always room
 * for that many, so a network with static shapes can ignore it. Returns 0 if it ran. */
typedef int (*w2l_network)(void *user, int frames, uint8_t *const *inputs, uint8_t *const *outputs);

typedef struct {
    w2l_network network;
    void (*on_final)(void *user, const w2l_text *text); /* once for each utterance, as it ends */
    void *user;
    float word_pause, segment_pause, longest_segment; /* seconds; 0 takes w2l's own */
    int max_bytes; /* an utterance whose text would be longer ends early; 0 takes 256 */

    /* With `commands`, each utterance is one of them. With `wake` alone, it is the wake word. With
     * both, only a command that follows the wake word counts. Both must outlive the recogniser. */
    const w2l_grammar *commands, *wake;
    float strictness; /* up to 1; 0 takes 0.5 */
    void (*on_not_understood)(void *user, double start, double end); /* speech, but no command */
} w2l_options;

typedef struct w2l w2l;

/* All the memory that a recogniser ever uses. */
size_t w2l_memory_needed(const w2l_model *model, const w2l_options *options);

/* `memory` must be aligned as malloc's is, and outlive the recogniser, as must `model`.
 * Returns NULL if it is too small. Start again in the same memory for the next recording. */
w2l *w2l_start(const w2l_model *model, const w2l_options *options, void *memory, size_t size);

/* Mono samples at the model's rate, in chunks of any size. These return what the network did. */
int w2l_feed(w2l *recognizer, const int16_t *samples, size_t count);
int w2l_finish(w2l *recognizer);

/* The utterance that has not ended yet. */
w2l_text w2l_partial(w2l *recognizer);

#ifdef __cplusplus
}
#endif
#endif
