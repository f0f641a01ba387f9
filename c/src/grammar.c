/* The file of `w2l grammar`, checked once, so that the search can trust every number in it. */
#include <string.h>

#include "commands.h"

#define DAMAGED "the grammar is damaged; write it again with w2l grammar"
enum { MARK = 0x476C3277, VERSION = 2, MAX_COUNT = 1 << 24 };

uint32_t w2l_crc32(const uint8_t *bytes, size_t size) {
    uint32_t crc = 0xFFFFFFFFu;
    for (size_t i = 0; i < size; i++) {
        crc ^= bytes[i];
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320u : 0);
    }
    return ~crc;
}

static int within(int32_t value, int32_t low, int32_t high) { return value >= low && value < high; }

static int are_marks(const w2l_grammar *g, int32_t at, int32_t count, int32_t text_bytes) {
    for (; within(at, 0, count) && g->marks[at] != -1; at += MARK_FIELDS)
        for (int32_t i = at; i < at + MARK_FIELDS; i++)
            if (i >= count || !within(g->marks[i], 0, text_bytes)) return 0;
    return within(at, 0, count);
}

static int has_the_alphabet(const char *text, const w2l_model *m) {
    for (int i = 0; i < m->classes - 1; i++) {
        size_t length = strlen(m->letters[i]);
        if (strncmp(text, m->letters[i], length)) return 0;
        text += length;
    }
    return !*text;
}

const char *w2l_read_grammar(const void *bytes, size_t size, const w2l_model *m, w2l_grammar *g) {
    const int32_t *words = bytes;
    if ((uintptr_t)bytes % 4) return "the grammar must be aligned to 4 bytes";
    if (size < 4 * 9 || words[0] != MARK)
        return "not a grammar; write one with: w2l grammar MODEL OUT --intents FILE";
    if (!within(words[1], 1, VERSION + 1)) return "the grammar is from a later w2l; update this library";
    int32_t header = 7 + words[1]; /* version 1 has one graph for the search and for meaning */
    for (int i = 2; i < 6; i++)
        if (!within(words[i], 1, MAX_COUNT)) return DAMAGED;
    int32_t states = words[2], arcs = words[3], marks = words[4], text_bytes = words[5];
    int32_t numbers = header + 2 * states + 1 + ARC_FIELDS * arcs + marks;
    if (text_bytes % 4 || size != 4 * (size_t)numbers + (size_t)text_bytes + 4) return DAMAGED;
    if (w2l_crc32(bytes, size - 4) != (uint32_t)words[size / 4 - 1]) return DAMAGED;

    *g = (w2l_grammar){.first_arcs = words + header, .longest = words[6], .leniency = words[7]};
    if (!within(g->listed = words[1] > 1 ? words[8] : 0, 0, states)) return DAMAGED;
    g->ends = g->first_arcs + states + 1;
    g->arcs = g->ends + states;
    g->marks = g->arcs + ARC_FIELDS * arcs;
    g->text = (const char *)(words + numbers);
    if (g->text[text_bytes - 1] || !within(g->longest, 1, 401) || !within(g->leniency, 0, 1000))
        return DAMAGED;
    if (!has_the_alphabet(g->text, m))
        return "the grammar is for another alphabet; write it again for this model";
    for (int32_t state = 0; state < states; state++) {
        int32_t first = g->first_arcs[state], stop = g->first_arcs[state + 1], end = g->ends[state];
        if (first < 0 || !within(stop, first, arcs + 1)) return DAMAGED;
        if (end != -1 && !are_marks(g, end, marks, text_bytes)) return DAMAGED;
        for (int32_t number = first; number < stop; number++) {
            const int32_t *arc = w2l_arc(g, number);
            if (!within(arc[LETTER], 0, m->classes - 1) || !within(arc[BONUS], -1000, 1000) ||
                !within(arc[TARGET], state + 1, states) ||
                !are_marks(g, arc[MARKS], marks, text_bytes))
                return DAMAGED;
        }
    }
    return NULL;
}
