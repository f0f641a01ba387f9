/* Whether the best sentence was really said: w2l/runtime/commands/judging.py. */
#include "commands.h"

enum { USUAL_BONUS = 30, USUAL_COST = 20 };

static int is_known(const w2l_search *s, int64_t frame) {
    return frame >= s->since && frame <= s->frame && frame > s->frame - REMEMBERED;
}

/* What it costs to say that the frames from `start` to just before `stop` have no letter. */
static float silence(const w2l_search *s, int64_t start, int64_t stop, int most) {
    int sum = 0;
    for (int64_t frame = start; frame < stop; frame++) {
        int cost = is_known(s, frame) ? s->blanks[frame % REMEMBERED] : 0;
        sum += cost < most ? cost : most;
    }
    return (float)sum;
}

/* What it costs to say that a word ends here, and after how many frames. */
static int boundary(const w2l_search *s, int64_t start, int direction, int *after) {
    int sum = 0, best = INT32_MAX, frames = w2l_frames(s->model, BOUNDARY_SECONDS);
    for (int n = 0; n < frames && is_known(s, start + n * direction); n++) {
        int64_t at = (start + n * direction) % REMEMBERED;
        if (sum + s->spaces[at] < best) best = sum + s->spaces[at], *after = n;
        sum += s->blanks[at];
    }
    if (sum <= best) best = sum, *after = 0;
    return best;
}

static float murmur(const w2l_search *s, int64_t first) {
    int count = 0, frames = w2l_frames(s->model, 1.5f);
    for (int64_t frame = first - frames; frame < first; frame++)
        count += is_known(s, frame) && s->murmurs[frame % REMEMBERED];
    return (float)count / (float)frames;
}

static int is_wake_word(w2l_search *s, int64_t first, int64_t last) {
    int n = s->letters, after = 0, spent = 2 * boundary(s, first - 1, -1, &after);
    int allowed = 20 * n - 10 > 35 * n - 125 ? 20 * n - 10 : 35 * n - 125;
    spent += 2 * boundary(s, last + 1, 1, &after);
    for (int i = 0; i < n; i++) {
        spent += s->costs[i];
        allowed += w2l_arc(s->grammar, s->steps[s->taken[i]].arc)[BONUS] - USUAL_BONUS;
    }
    s->next_frame = last + 1 + after;
    float needed = 3 + 40 * murmur(s, first);
    float clear = silence(s, first, last + 1, 50) / (float)n / (needed < 28 ? needed : 28);
    return (float)spent <= (1.5f - s->strictness) * (clear < 1 ? clear : 1) * (float)allowed;
}

int w2l_judge(w2l_search *s, int64_t first, int64_t last) {
    if (s->is_wake) return is_wake_word(s, first, last);
    int n = s->letters, total = 0, worst = 0, length = 0, most = 0;
    for (int i = 0, run = 0, count = 0; i < n; i++) {
        total += s->costs[i], run += s->costs[i] - USUAL_COST, count++;
        if (s->costs[i] > most) most = s->costs[i];
        if (run <= 0) run = count = 0;
        if (run > worst) worst = run, length = count;
    }
    float give = 2 * (1 - s->strictness);
    float rest = (float)(total - worst - USUAL_COST * (length - 1)) / (float)(n - length + 4);
    float for_a_word = 55 + 5 * rest + 1.5f * (float)(n > 28 ? n : 28) + (float)s->grammar->leniency;
    if ((float)worst + (float)most / 2 > give * for_a_word) return 0;

    int64_t near = w2l_frames(s->model, 0.36f), next = last + 1;
    float far = silence(s, first - w2l_frames(s->model, 1), first - near, 20);
    if (n <= SHORT)
        far += silence(s, next + near, next + w2l_frames(s->model, FAR_AFTER_SECONDS), 20);
    float around = silence(s, first - near, first, 255) + silence(s, next, next + near, 255);
    around = s->until < NEVER ? around / 2 : 5 * around + 2.5f * far + 100 * murmur(s, first);
    float allowed = (float)(n < 10 ? 15 * n : 9 * n + 60) + silence(s, first, next, 50) / 2 - 20;
    float share = n > 14 ? 14 / (float)n : 1;
    return (float)total + around * share * share <= give * (allowed > 0 ? allowed : 0);
}
