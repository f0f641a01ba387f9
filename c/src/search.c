/* The search through a grammar's letters: w2l/runtime/commands/search.py. */
#include "commands.h"

enum { MAX_PATHS = 40, MAX_MOVED = 256, BEAM = 200, FLOOR = -120, HEAD_START = 100 };
enum { MURMUR_COST = 25 };
enum { CREDIT = 20, SPACE_IN_A_WORD = 20, NO_LETTER = 55, SOFTER = 30, UNDER_WAY = 20 };

static int32_t lower(int32_t a, int32_t b) { return a < b ? a : b; }
static int32_t higher(int32_t a, int32_t b) { return a > b ? a : b; }

void w2l_search_start(w2l_search *s, const w2l_grammar *g, const w2l_model *m, int pause,
                      w2l_arena *arena) {
    *s = (w2l_search){.grammar = g, .model = m, .is_wake = !pause};
    s->hold = pause ? pause : w2l_frames(m, BOUNDARY_SECONDS);
    s->unfinished = higher(s->hold, w2l_frames(m, pause ? 2 : 0.6f));
    s->may_go_on = higher(s->hold, w2l_frames(m, pause ? 0.9f : 0));
    s->gap = (int)(133 * (float)(m->hop * m->stride) / (float)m->sample_rate + 0.5f);
    s->charged = w2l_frames(m, 0.45f), s->longest = w2l_frames(m, 30);
    /* Paths share all but their latest steps. */
    s->step_count = g->longest + (MAX_PATHS + 2) * (lower(g->longest, 32) + 1);
    s->steps = w2l_take(arena, (size_t)s->step_count * sizeof(w2l_step));
    s->paths = w2l_take(arena, (MAX_PATHS + 1) * sizeof(w2l_path));
    s->moved = w2l_take(arena, MAX_MOVED * sizeof(w2l_path));
    s->blanks = w2l_take(arena, REMEMBERED), s->spaces = w2l_take(arena, REMEMBERED);
    s->murmurs = w2l_take(arena, REMEMBERED);
    s->gains = w2l_take(arena, (size_t)m->classes * sizeof(int16_t));
    s->taken = w2l_take(arena, (size_t)g->longest * sizeof(int16_t));
    s->costs = w2l_take(arena, 3 * (size_t)g->longest * sizeof(int32_t));
    w2l_search_restart(s, 0, NEVER);
}

void w2l_search_restart(w2l_search *s, int64_t frame, int64_t until) {
    s->frame = s->since = frame, s->until = until, s->ending.frame = -1;
    s->path_count = s->letter_count = s->silent = s->best = 0;
    s->free_step = s->step_count, s->voice = SILENCE;
}

static int32_t state_of(const w2l_search *s, int32_t place) {
    return place < 0 ? ~place : w2l_arc(s->grammar, place)[TARGET];
}

static int count_steps(const w2l_search *s, int step) {
    int count = 0;
    for (; step >= 0; step = s->steps[step].before) count++;
    return count;
}

static void give_up(w2l_search *s) {
    s->letters = 0;
    if (s->letter_count > 2) s->on_heard(s->owner, s, s->first_letter, s->last_letter);
    s->letter_count = 0;
}

static void judge(w2l_search *s) {
    w2l_ending ending = s->ending;
    s->ending.frame = -1, s->letters = count_steps(s, ending.path.step);
    if (s->letters > s->grammar->longest) return;
    uint32_t paid = ending.given - (uint32_t)ending.path.score;
    for (int16_t i = (int16_t)s->letters, step = ending.path.step; i--;) {
        s->taken[i] = step, s->costs[i] = (int32_t)(paid - s->steps[step].paid) + s->steps[step].gain;
        paid = s->steps[step].paid, step = s->steps[step].before;
    }
    if (!w2l_judge(s, ending.path.first, ending.frame)) return;
    s->on_heard(s->owner, s, ending.path.first, ending.frame);
    int kept = s->best = 0;
    for (w2l_path *path = s->paths; path < s->paths + s->path_count; path++)
        if (path->first > ending.frame)
            s->paths[kept++] = *path, s->best = higher(s->best, path->score);
    s->path_count = kept, s->since = ending.frame + 1, s->letter_count = 0;
}

/* Keeps the paths that rank above the best one for which there is no room. */
static int prune(w2l_path *paths, int count) {
    int32_t top[MAX_PATHS + 1];
    if (count <= MAX_PATHS) return count;
    for (int i = 0; i < count; i++) {
        int32_t rank = paths[i].score + paths[i].lead;
        int at = lower(i, MAX_PATHS);
        if (i > MAX_PATHS && rank <= top[MAX_PATHS]) continue;
        for (; at && top[at - 1] < rank; at--) top[at] = top[at - 1];
        top[at] = rank;
    }
    int kept = 0;
    for (int i = 0; i < count; i++)
        if (paths[i].score + paths[i].lead > top[MAX_PATHS]) paths[kept++] = paths[i];
    return kept;
}

static int offer(w2l_path *paths, int count, w2l_path path, int32_t place, int32_t gain) {
    int at = 0;
    path.score_before = path.score, path.score += gain, path.place = place;
    while (at < count && paths[at].place != place) at++;
    if (at == MAX_MOVED) at = count = prune(paths, count);
    if (at == count || paths[at].score < path.score) paths[at] = path;
    return count + (at == count);
}

static void keep_steps(w2l_search *s, int step) {
    for (; step >= 0 && !s->steps[step].in_use; step = s->steps[step].before)
        s->steps[step].in_use = 1;
}

/* Returns -1 if every step is some path's. */
static int16_t new_step(w2l_search *s, int moved_count) {
    for (int tries = 0; tries < 2; tries++) {
        while (s->free_step < s->step_count)
            if (!s->steps[s->free_step++].in_use) return (int16_t)(s->free_step - 1);
        for (int i = 0; i < s->step_count; i++) s->steps[i].in_use = 0;
        for (int i = 0; i < moved_count; i++) keep_steps(s, s->moved[i].step);
        if (s->ending.frame >= 0) keep_steps(s, s->ending.path.step);
        s->free_step = 0;
    }
    return -1;
}

static int is_between_words(const w2l_grammar *g, int32_t state) {
    int found = g->ends[state] >= 0;
    for (int32_t arc = g->first_arcs[state]; arc < g->first_arcs[state + 1]; arc++)
        found |= w2l_arc(g, arc)[STARTS_WORD];
    return found;
}

static int move_path(w2l_search *s, int count, w2l_path path, int softer) {
    const w2l_grammar *g = s->grammar;
    int32_t state = state_of(s, path.place), first = g->first_arcs[state];
    int32_t stop = g->first_arcs[state + 1];
    int32_t letter = path.place < 0 ? -1 : w2l_arc(g, path.place)[LETTER];
    int32_t least = higher(s->best - BEAM - path.lead, FLOOR) - path.score;
    path.is_new = 0;
    if (path.step >= 0) {
        if (s->steps[path.step].frame < s->frame - s->unfinished) return count;
        int32_t gap = s->gains[is_between_words(g, state) ? s->model->classes - 1 : s->model->space];
        if (letter >= 0 && s->gains[letter] > least)
            count = offer(s->moved, count, path, path.place, s->gains[letter]);
        if (gap > least) count = offer(s->moved, count, path, ~state, gap);
    }
    path.is_new = 1;
    for (int32_t number = first; number < stop; number++) {
        const int32_t *arc = w2l_arc(g, number);
        int32_t gain = arc[BONUS] - softer + s->gains[arc[LETTER]];
        if (gain > least && arc[LETTER] != letter) count = offer(s->moved, count, path, number, gain);
    }
    return count;
}

static void note_best(w2l_search *s) {
    w2l_ending found = {.frame = -1, .path.score = s->is_wake ? -30 : 0};
    s->best = 0;
    for (w2l_path *path = s->paths; path < s->paths + s->path_count; path++) {
        s->best = higher(s->best, path->score);
        if (path->score > found.path.score && path->place >= 0 &&
            s->grammar->ends[state_of(s, path->place)] >= 0)
            found = (w2l_ending){*path, s->frame, s->given};
    }
    if (found.frame < 0) return;
    if (s->ending.frame >= 0 && found.path.first > s->ending.frame) judge(s);
    if (s->ending.frame < 0 || found.path.score > s->ending.path.score) s->ending = found;
}

static void move(w2l_search *s, int given, float level, float ahead) {
    int32_t best = s->best, count = 0;
    if (best < UNDER_WAY) s->voice = level;
    float share = ((s->voice > ahead ? s->voice : ahead) - level - 6) / 8;
    int softer = share > 1 ? SOFTER : share > 0 ? (int)(SOFTER * share) : 0;
    if (s->frame <= s->until)
        s->paths[s->path_count++] = (w2l_path){
            .first = s->frame, .place = ~0, .lead = higher(best - HEAD_START, 0), .step = -1};
    for (int i = 0; i < s->path_count; i++) count = move_path(s, count, s->paths[i], softer);
    count = prune(s->moved, count), s->path_count = 0;
    for (w2l_path *path = s->moved; path < s->moved + count; path++) {
        if (path->is_new) {
            int16_t step = new_step(s, count);
            if (step < 0) continue;
            int16_t gain = (int16_t)(w2l_arc(s->grammar, path->place)[BONUS] - softer);
            uint32_t paid = s->given - (uint32_t)path->score_before;
            s->steps[step] = (w2l_step){s->frame, path->place, paid, gain, path->step, 1};
            path->step = step;
        }
        s->paths[s->path_count++] = *path;
    }
    s->given += (uint32_t)given, s->silent = 0;
    note_best(s);
    if (s->best > best) s->voice += (level > s->voice ? 0.3f : 0.02f) * (level - s->voice);
}

static void rest(w2l_search *s) {
    if (++s->silent > s->unfinished) s->path_count = s->best = 0;
    if (s->silent > s->charged) return;
    int count = 0;
    for (w2l_path *path = s->paths; path < s->paths + s->path_count; path++)
        count = offer(s->paths, count, *path, ~state_of(s, path->place), -s->gap);
    s->path_count = count, s->best = higher(s->best - s->gap, 0), s->given -= (uint32_t)s->gap;
}

static int has_passed(const w2l_search *s, int32_t state) {
    int step = s->steps[s->ending.path.step].before;
    while (step >= 0 && state_of(s, s->steps[step].arc) != state) step = s->steps[step].before;
    return step >= 0;
}

static int must_wait(const w2l_search *s) {
    const w2l_grammar *g = s->grammar;
    int64_t waited = s->frame - s->ending.frame;
    if (waited < s->hold) return 1;
    for (const w2l_path *path = s->paths; path < s->paths + s->path_count; path++) {
        int32_t state = state_of(s, path->place), behind = s->ending.path.score - path->score;
        int pause = g->ends[state] < 0 ? s->unfinished : s->may_go_on;
        if (path->first <= s->ending.frame && behind <= (s->is_wake ? -1 : BEAM) &&
            g->first_arcs[state] < g->first_arcs[state + 1] && !has_passed(s, state) &&
            s->frame - s->steps[path->step].frame < (is_between_words(g, state) ? pause : s->hold))
            return 1;
    }
    return !s->is_wake && s->until == NEVER && waited < w2l_frames(s->model, FAR_AFTER_SECONDS) &&
           count_steps(s, s->ending.path.step) <= SHORT;
}

void w2l_search_frame(w2l_search *s, const uint8_t *codes, float level, float ahead) {
    const w2l_model *m = s->model;
    int16_t *costs = s->gains; /* until they are turned into gains */
    int top = 0, blank = m->classes - 1, letter_cost = 255;
    for (int i = 0; i < m->classes; i++) top = higher(top, codes[i]);
    for (int i = 0; i < m->classes; i++) {
        float cost = (float)(top - codes[i]) * m->output.scale * 10 + 0.5f;
        costs[i] = cost < 255 ? (int16_t)cost : 255;
        if (i != blank && i != m->space) letter_cost = lower(letter_cost, costs[i]);
    }
    int32_t space = costs[m->space], between = lower(costs[blank], space);
    s->blanks[s->frame % REMEMBERED] = (uint8_t)between;
    s->spaces[s->frame % REMEMBERED] = (uint8_t)space;
    s->murmurs[s->frame % REMEMBERED] = letter_cost <= MURMUR_COST;
    if (letter_cost <= NO_LETTER) {
        int given = lower(between, CREDIT) - s->gap;
        costs[m->space] = (int16_t)lower(costs[blank], space + SPACE_IN_A_WORD);
        costs[blank] = (int16_t)between;
        for (int i = 0; i < m->classes; i++) s->gains[i] = (int16_t)(given - costs[i]);
        move(s, given, level, ahead);
    } else if (s->path_count) {
        rest(s);
    }
    if (!letter_cost && !s->is_wake) {
        if (!s->letter_count++) s->first_letter = s->frame;
        s->last_letter = s->frame;
    }
    if (s->ending.frame >= 0 && !must_wait(s)) judge(s);
    if (s->letter_count && s->ending.frame < 0 &&
        (s->frame - s->last_letter >= (s->best < HEAD_START ? s->hold : s->unfinished) ||
         s->frame - s->first_letter >= s->longest))
        give_up(s);
    s->frame++;
}

void w2l_search_end(w2l_search *s) {
    s->frame--; /* the latest frame that it has had */
    if (s->ending.frame >= 0) judge(s);
    give_up(s);
    s->frame++, s->path_count = s->best = 0;
}

int64_t w2l_search_opened(const w2l_search *s) {
    if (s->ending.frame < 0 && s->best < UNDER_WAY) return s->letter_count ? s->first_letter : NEVER;
    int64_t first = s->ending.frame < 0 ? NEVER : s->ending.path.first;
    for (int i = 0; i < s->path_count; i++)
        if (s->paths[i].first < first) first = s->paths[i].first;
    return first;
}
