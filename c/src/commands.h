/* The parts that hear commands. They follow w2l/runtime/commands, which explains the numbers. */
#ifndef W2L_COMMANDS_H
#define W2L_COMMANDS_H

#include "parts.h"

enum { LETTER, STARTS_WORD, BONUS, MARKS, TARGET, ARC_FIELDS };
enum { MARK_FIELDS = 3 }; /* places in the text: a slot's name, its value, and that as JSON */
enum { REMEMBERED = 1024, SHORT = 5, SILENCE = -100, MAX_SLOTS = 64 };
#define NEVER INT64_MAX
#define BOUNDARY_SECONDS 0.24f
#define FAR_AFTER_SECONDS 0.78f

static inline const int32_t *w2l_arc(const w2l_grammar *g, int32_t number) {
    return g->arcs + ARC_FIELDS * number;
}

static inline int32_t w2l_letter_of(const int32_t *arc) { return 2 * arc[LETTER] + !!arc[STARTS_WORD]; }

uint32_t w2l_crc32(const uint8_t *bytes, size_t size);

/* Returns the count of slots, or -1 if the sentence is not listed. `letters` are as w2l_letter_of
 * gives them, and have room for three times their `count`. */
int w2l_meaning(const w2l_grammar *g, int32_t *letters, int count, const char **intent,
                w2l_slot *slots);

typedef struct {
    int64_t frame;
    int32_t arc;
    uint32_t paid;        /* only differences count, so it may wrap */
    int16_t gain, before; /* `before` is the step before, or -1 */
    uint8_t in_use;
} w2l_step;

typedef struct {
    int64_t first;
    int32_t place, score, lead; /* `place` is an arc, or ~state between letters */
    int32_t score_before;       /* of an arc that it has just taken, and has no step for yet */
    int16_t step, is_new;
} w2l_path;

typedef struct {
    w2l_path path;
    int64_t frame; /* -1 if no sentence is complete */
    uint32_t given;
} w2l_ending;

typedef struct w2l_search {
    const w2l_grammar *grammar;
    const w2l_model *model;
    float strictness;
    int is_wake, hold, unfinished, may_go_on, gap, charged, longest;
    /* Called with the sentence in `taken`, or with no letters for speech that was no command. */
    void (*on_heard)(void *owner, const struct w2l_search *s, int64_t first, int64_t last);
    void *owner;

    int64_t frame, since, until, next_frame;
    w2l_path *paths, *moved;
    w2l_step *steps;
    int path_count, step_count, free_step, silent;
    int32_t best;
    uint32_t given;
    float voice;
    w2l_ending ending;
    int64_t first_letter, last_letter;
    int letter_count;
    uint8_t *blanks, *spaces, *murmurs; /* rings, by frame */
    int16_t *gains;

    int letters; /* of the sentence that is being judged */
    int16_t *taken;
    int32_t *costs; /* once it is judged, the room for w2l_meaning */
} w2l_search;

/* A `pause` of 0 looks for a wake word. */
void w2l_search_start(w2l_search *s, const w2l_grammar *g, const w2l_model *m, int pause,
                      w2l_arena *arena);
void w2l_search_restart(w2l_search *s, int64_t frame, int64_t until);
void w2l_search_frame(w2l_search *s, const uint8_t *codes, float level, float ahead);
void w2l_search_end(w2l_search *s);
int64_t w2l_search_opened(const w2l_search *s); /* NEVER between utterances */

/* Also sets `next_frame`. */
int w2l_judge(w2l_search *s, int64_t first, int64_t last);

typedef struct {
    w2l_decoder *decoder; /* holds the text */
    w2l_search wake, commands;
    int is_awake;
    int64_t frame, woke;
    uint8_t *recent; /* a ring of frames, which follow a wake word before it is certain */
    w2l_slot *slots;
    float *levels; /* a ring, in dB */
    int level_count, samples;
    int64_t measured, power;
} w2l_listener;

void w2l_listener_start(w2l_listener *l, w2l_decoder *d, w2l_arena *arena);
void w2l_listener_samples(w2l_listener *l, const int16_t *samples, size_t count);
void w2l_listener_frame(w2l_listener *l, const uint8_t *codes);
void w2l_listener_end(w2l_listener *l);

#endif
