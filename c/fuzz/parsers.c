/* libFuzzer's entry: each parser, and the library on whatever model or grammar they accept. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>

#include "../src/commands.h"
#include "metadata.h"
#include "wav.h"

static int noise(void *user, int frames, uint8_t *const *inputs, uint8_t *const *outputs) {
    const w2l_model *m = user;
    for (int i = 0; i < frames / m->stride * m->classes; i++)
        outputs[0][i] = (uint8_t)(inputs[0][0] + i * i / 7);
    return 0;
}

/* The checksum is put right first, or no change would ever reach the other checks. */
static void try_grammar(const uint8_t *data, size_t size) {
    static const char alphabet[] = " abcdefghijklmnopqrstuvwxyz'";
    char spellings[sizeof alphabet][2] = {{0}};
    const char *letters[sizeof alphabet];
    for (size_t i = 0; i < sizeof alphabet; i++)
        spellings[i][0] = alphabet[i], letters[i] = spellings[i];
    w2l_model m = {.sample_rate = 16000, .hop = 160, .stride = 3, .classes = sizeof alphabet};
    m.letters = letters, m.output.scale = 0.1f, m.look_ahead = 30;

    uint8_t *copy = memcpy(malloc(size), data, size);
    uint32_t crc = w2l_crc32(copy, size - 4);
    memcpy(copy + size - 4, &crc, 4);
    w2l_grammar g;
    if (!w2l_read_grammar(copy, size, &m, &g)) {
        w2l_options options = {.commands = &g, .wake = size % 8 ? &g : NULL, .strictness = 0.01f};
        w2l_decoder decoder;
        w2l_listener listener;
        w2l_arena arena = {NULL, 0};
        for (int pass = 0; pass < 2; pass++) {
            if (pass) arena = (w2l_arena){malloc(arena.used), 0};
            w2l_decoder_start(&decoder, &m, &options, &arena);
            w2l_listener_start(&listener, &decoder, &arena);
        }
        /* Say the grammar's own sentences, so that paths reach their ends. */
        for (int32_t frame = 0, state = 0; frame < 300; frame++) {
            uint8_t codes[sizeof alphabet] = {0};
            int32_t first = g.first_arcs[state], ways = g.first_arcs[state + 1] - first;
            const int32_t *arc = ways && frame % 2 ? w2l_arc(&g, first + frame % ways) : NULL;
            codes[arc ? arc[LETTER] : m.classes - 1] = (uint8_t)(crc % 2 ? 40 : 200);
            state = arc ? arc[TARGET] : ways || frame % 40 ? state : 0;
            w2l_listener_frame(&listener, codes);
        }
        w2l_listener_end(&listener);
        free(arena.base);
    }
    free(copy);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static w2l_tables tables;
    int16_t samples[600] = {1000, -32768, 32767};
    w2l_wav wav;
    FILE *file = size ? fmemopen((void *)data, size, "rb") : NULL;
    size_t count = file && !w2l_wav_open(&wav, file, size % 2 ? 16000 : 0);
    while (count && (count = 600, !w2l_wav_read(&wav, samples, &count))) continue;
    if (file) fclose(file);

    if (size > 4 && !memcmp(data, "w2lG", 4)) try_grammar(data, size);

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
