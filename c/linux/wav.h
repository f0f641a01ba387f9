/* 16-bit PCM from a file or a pipe. Each function returns NULL, or what is wrong. */
#ifndef W2L_WAV_H
#define W2L_WAV_H

#include <stdint.h>
#include <stdio.h>

typedef struct {
    FILE *file;
    int sample_rate, channels;
    int64_t left;    /* bytes of samples still to come, or -1 if only the end of the file can say */
    uint8_t held[4]; /* the start of raw input, which was read to look for a header */
    size_t held_bytes;
    int unchecked; /* raw input, until its first sound has shown that it is 16-bit */
    int seen, previous, moves, leaps, strides, even_sound;
} w2l_wav;

/* `raw_rate` is that of input with no header, or 0 to refuse such input. */
const char *w2l_wav_open(w2l_wav *wav, FILE *file, int raw_rate);

/* Mixes to mono. `count` goes in as the room, and comes out as 0 at the end. */
const char *w2l_wav_read(w2l_wav *wav, int16_t *samples, size_t *count);

#endif
