/* The wake word, then the commands: listening.py and loudness.py of w2l/runtime/commands. */
#include <math.h>
#include <string.h>

#include "commands.h"

enum { REPLAYED = 64, AWAKE_SECONDS = 5, AROUND = 6, AHEAD = 30, BANG = 4 };

static int is_listed(w2l_listener *l, const w2l_search *s) {
    for (int i = 0; i < s->letters; i++)
        s->costs[i] = w2l_letter_of(w2l_arc(s->grammar, s->steps[s->taken[i]].arc));
    int count = w2l_meaning(s->grammar, s->costs, s->letters, &l->decoder->intent, l->slots);
    l->decoder->slot_count = count > 0 ? count : 0;
    return count >= 0;
}

static void on_heard(void *owner, const w2l_search *s, int64_t first, int64_t last) {
    w2l_listener *l = owner;
    w2l_decoder *d = l->decoder;
    const w2l_grammar *g = s->grammar;
    if (s->is_wake && d->options->commands) {
        l->woke = s->next_frame;
    } else if (!s->is_wake && !l->is_awake) {
        return;
    } else if (!s->letters || !is_listed(l, s)) {
        if (first <= s->until) w2l_decoder_not_understood(d, first, last);
    } else {
        for (int i = 0; i < s->letters; i++) {
            const int32_t *arc = w2l_arc(g, s->steps[s->taken[i]].arc);
            d->in_word &= !arc[STARTS_WORD];
            w2l_decoder_letter(d, arc[LETTER], s->steps[s->taken[i]].frame);
        }
        w2l_decoder_end(d);
        l->is_awake = !d->options->wake;
    }
}

static void start_search(w2l_listener *l, w2l_search *s, const w2l_grammar *g, int pause,
                         w2l_arena *arena) {
    float strictness = l->decoder->options->strictness;
    w2l_search_start(s, g, l->decoder->model, pause, arena);
    s->strictness = strictness > 0 ? strictness : 0.5f, s->on_heard = on_heard, s->owner = l;
}

void w2l_listener_start(w2l_listener *l, w2l_decoder *d, w2l_arena *arena) {
    const w2l_model *m = d->model;
    const w2l_options *o = d->options;
    *l = (w2l_listener){.decoder = d, .is_awake = !o->wake, .woke = -1};
    d->slots = l->slots = w2l_take(arena, MAX_SLOTS * sizeof(w2l_slot));
    if (o->wake) start_search(l, &l->wake, o->wake, 0, arena);
    if (!o->commands) return;
    start_search(l, &l->commands, o->commands, d->segment_pause, arena);
    l->level_count = (m->chunk_frames + m->look_ahead + m->window_length / m->hop) / m->stride;
    l->level_count += REPLAYED + AROUND + 4;
    l->levels = w2l_take(arena, (size_t)l->level_count * sizeof(float));
    if (o->wake) l->recent = w2l_take(arena, REPLAYED * (size_t)m->classes);
}

void w2l_listener_samples(w2l_listener *l, const int16_t *samples, size_t count) {
    int size = l->decoder->model->hop * l->decoder->model->stride;
    for (size_t i = 0; l->levels && i < count; i++) {
        l->power += samples[i] * samples[i];
        if (++l->samples < size) continue;
        float power = (float)l->power / (float)size / (32768.0f * 32768.0f);
        l->levels[l->measured++ % l->level_count] = 10 * log10f(power + 1e-10f);
        l->power = l->samples = 0;
    }
}

/* The loudest of `count` frames of audio, after the `skipped` loudest. */
static float loudest(const w2l_listener *l, int64_t start, int count, int skipped) {
    float top[BANG + 2];
    for (int i = 0; i <= skipped; i++) top[i] = SILENCE;
    for (int64_t frame = start > 0 ? start : 0; frame < start + count && frame < l->measured; frame++) {
        float level = l->levels[frame % l->level_count];
        int at = skipped + 1;
        for (; at && top[at - 1] < level; at--) top[at] = top[at - 1];
        top[at] = level;
    }
    return top[skipped];
}

static void give(w2l_listener *l, const uint8_t *codes) {
    w2l_search *s = &l->commands;
    int delay = s->model->look_ahead / s->model->stride;
    float level = 0, ahead = 0;
    if (delay >= AROUND + 2) {
        level = loudest(l, s->frame - delay - AROUND, 2 * AROUND - 1, 0);
        ahead = loudest(l, s->frame - delay, delay - 2 < AHEAD ? delay - 2 : AHEAD, BANG);
    }
    w2l_search_frame(s, codes, level, ahead);
    if (s->frame > s->until && w2l_search_opened(s) > s->until) l->is_awake = 0;
}

static void catch_up(w2l_listener *l) {
    const w2l_model *m = l->decoder->model;
    if (l->woke < 0) return;
    int64_t first = l->woke > l->frame - REPLAYED ? l->woke : l->frame - REPLAYED;
    w2l_search_restart(&l->commands, first, l->woke + w2l_frames(m, AWAKE_SECONDS));
    l->is_awake = 1, l->woke = -1;
    for (; first < l->frame && l->is_awake; first++)
        give(l, l->recent + first % REPLAYED * m->classes);
}

void w2l_listener_frame(w2l_listener *l, const uint8_t *codes) {
    size_t classes = (size_t)l->decoder->model->classes;
    if (l->recent) memcpy(l->recent + (size_t)(l->frame % REPLAYED) * classes, codes, classes);
    l->frame++;
    if (l->wake.grammar) w2l_search_frame(&l->wake, codes, 0, 0);
    if (l->commands.grammar && l->is_awake) give(l, codes);
    catch_up(l);
}

void w2l_listener_end(w2l_listener *l) {
    if (l->wake.grammar) w2l_search_end(&l->wake);
    catch_up(l);
    if (l->commands.grammar && l->is_awake) w2l_search_end(&l->commands);
}
