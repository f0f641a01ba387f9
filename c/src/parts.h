/* The front end and the greedy decoder, which w2l.c joins. */
#ifndef W2L_PARTS_H
#define W2L_PARTS_H

#include "w2l.h"

/* Hands out the caller's memory. With no base it only counts. */
typedef struct {
    char *base;
    size_t used;
} w2l_arena;

static inline void *w2l_take(w2l_arena *arena, size_t bytes) {
    size_t start = arena->used;
    arena->used += (bytes + 7) / 8 * 8;
    return arena->base ? arena->base + start : NULL;
}

static inline int w2l_features(const w2l_model *m) { return m->cepstra ? m->cepstra : m->bands; }

/* In output frames, and at least one. */
static inline int w2l_frames(const w2l_model *m, float seconds) {
    int frames = (int)(seconds * (float)m->sample_rate / (float)(m->hop * m->stride) + 0.5f);
    return frames > 1 ? frames : 1;
}

typedef struct {
    w2l_real *cosine, *sine;    /* at span + k, of -pi k / span, for each stage's span */
    w2l_real *real, *imaginary; /* half the FFT's size, and one more */
    w2l_real *logs;
    uint16_t *reversed;
} w2l_front_end;

void w2l_front_end_start(w2l_front_end *f, const w2l_model *m, w2l_arena *arena);
void w2l_front_end_frame(w2l_front_end *f, const w2l_model *m, const int16_t *window,
                         uint8_t *codes);

typedef struct {
    const w2l_model *model;
    const w2l_options *options;
    int word_pause, segment_pause, longest; /* in output frames */
    int64_t frame, opened;                  /* `opened` is -1 between utterances */
    int quiet, previous, in_word;
    char *text;
    w2l_word *words;
    int bytes, max_bytes, word_count;
    const char *intent;
    const w2l_slot *slots;
    int slot_count;
    double heard; /* seconds of audio so far; 0 while all of it is digital silence */
} w2l_decoder;

void w2l_decoder_start(w2l_decoder *d, const w2l_model *m, const w2l_options *o, w2l_arena *arena);
void w2l_decoder_frame(w2l_decoder *d, const uint8_t *codes);
void w2l_decoder_letter(w2l_decoder *d, int label, int64_t frame);
void w2l_decoder_not_understood(w2l_decoder *d, int64_t first, int64_t last);
void w2l_decoder_end(w2l_decoder *d);
w2l_text w2l_decoder_text(w2l_decoder *d);

#endif
