/* libFuzzer's entry: both parsers, and the library on whatever model the first one accepts. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>

#include "metadata.h"
#include "wav.h"

static int noise(void *user, int frames, uint8_t *const *inputs, uint8_t *const *outputs) {
    const w2l_model *m = user;
    for (int i = 0; i < frames / m->stride * m->classes; i++)
        outputs[0][i] = (uint8_t)(inputs[0][0] + i * i / 7);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static w2l_tables tables;
    int16_t samples[600] = {1000, -32768, 32767};
    w2l_wav wav;
    FILE *file = size ? fmemopen((void *)data, size, "rb") : NULL;
    size_t count = file && !w2l_wav_open(&wav, file, size % 2 ? 16000 : 0);
    while (count && (count = 600, !w2l_wav_read(&wav, samples, &count))) continue;
    if (file) fclose(file);

    w2l_model *m = &tables.model;
    if (w2l_read_metadata(data, size, &tables)) return 0;
    m->input = m->output = (w2l_grid){0.1f, 100};
    m->chunk_frames = m->chunk_frames ? m->chunk_frames : 64 * m->stride;
    w2l_options options = {.network = noise, .user = m, .max_bytes = 12};
    size_t needed = w2l_memory_needed(m, &options);
    void *memory = malloc(needed);
    w2l *recognizer = w2l_start(m, &options, memory, needed);
    w2l_feed(recognizer, samples, 600);
    w2l_finish(recognizer);
    free(memory);
    return 0;
}
