/* What a sentence means: `parse` of w2l/runtime/commands/graph.py, and the marks of grammar.py. */
#include <string.h>

#include "commands.h"

enum { WEIGHT = 1, HEARD = 2 };     /* how the names of those marks begin */
enum { MOST_TRIED = 20 * 1000000 }; /* arcs. Only a grammar with countless parses needs more. */

static uint64_t weight(const w2l_grammar *g, int32_t at) {
    uint64_t number = 0;
    for (const int32_t *mark = g->marks + at; *mark != -1; mark += MARK_FIELDS)
        for (const char *c = g->text + mark[1]; g->text[mark[0]] == WEIGHT && *c; c++)
            number = 10 * number + (uint64_t)(*c - '0');
    return number;
}

/* Depth first, so that it needs no memory but `path`. */
static int parse(const w2l_grammar *g, const int32_t *letters, int count, int32_t *path,
                 int32_t *best) {
    uint64_t sum = 0, most = 0;
    int found = 0, at = 0;
    path[0] = g->first_arcs[g->listed];
    for (int32_t tried = 0; at >= 0 && tried < MOST_TRIED; tried++) {
        int32_t state = at ? w2l_arc(g, path[at - 1])[TARGET] : g->listed;
        if (path[at] == g->first_arcs[state + 1]) {
            if (at--) sum -= weight(g, w2l_arc(g, path[at]++)[MARKS]);
            continue;
        }
        const int32_t *arc = w2l_arc(g, path[at]), end = g->ends[arc[TARGET]];
        int fits = w2l_letter_of(arc) == letters[at];
        if (fits && at + 1 < count) {
            sum += weight(g, arc[MARKS]), path[++at] = g->first_arcs[arc[TARGET]];
            continue;
        }
        if (fits && end >= 0) {
            uint64_t whole = sum + weight(g, arc[MARKS]) + weight(g, end);
            if (!found || whole > most) memcpy(best, path, (size_t)count * sizeof *path), most = whole;
            found = 1;
        }
        path[at]++;
    }
    return found;
}

static int fill(const w2l_grammar *g, int32_t at, const char **intent, w2l_slot *slots, int count) {
    for (const int32_t *mark = g->marks + at; *mark != -1; mark += MARK_FIELDS) {
        const char *name = g->text + mark[0];
        w2l_slot slot = {name + (*name == HEARD), g->text + mark[1], g->text + mark[2]};
        int known = 0;
        while (known < count && strcmp(slots[known].name, slot.name)) known++;
        if (!*name) *intent = slot.value;
        else if (*name != WEIGHT && known < MAX_SLOTS && (known == count || *name == HEARD))
            slots[known] = slot, count += known == count;
    }
    return count;
}

int w2l_meaning(const w2l_grammar *g, int32_t *letters, int count, const char **intent,
                w2l_slot *slots) {
    int32_t *best = letters + count, filled = 0;
    if (!parse(g, letters, count, best + count, best)) return -1;
    for (int i = 0; i < count; i++) filled = fill(g, w2l_arc(g, best[i])[MARKS], intent, slots, filled);
    return fill(g, g->ends[w2l_arc(g, best[count - 1])[TARGET]], intent, slots, filled);
}
