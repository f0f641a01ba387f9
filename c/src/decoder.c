/* Greedy decoding, and the pause rule of w2l/runtime/decoding/pauses.py. */
#include <string.h>

#include "parts.h"

/* A frame is speech if a letter's logit is this near the blank's and the space's. */
#define MARGIN 1.5f
#define MAX_LETTER_BYTES 4

static double within(double value, double low, double high) {
    value = value < high ? value : high;
    return value > low ? value : low;
}

static int in_frames(const w2l_model *m, float seconds, float otherwise) {
    return w2l_frames(m, seconds > 0 ? seconds : otherwise);
}

void w2l_decoder_start(w2l_decoder *d, const w2l_model *m, const w2l_options *o, w2l_arena *arena) {
    *d = (w2l_decoder){.model = m, .options = o, .opened = -1, .previous = m->classes - 1};
    d->word_pause = in_frames(m, o->word_pause, 0.45f);
    double time_left = 1.35 - (double)m->look_ahead * m->hop / m->sample_rate;
    d->segment_pause = in_frames(m, o->segment_pause, (float)within(time_left, 0.3, 0.8));
    d->longest = in_frames(m, o->longest_segment, 30);
    d->max_bytes = o->max_bytes > 2 * MAX_LETTER_BYTES ? o->max_bytes : 256;
    const w2l_grammar *g = o->commands ? o->commands : o->wake;
    int sentence = g ? (g->longest + 1) * (MAX_LETTER_BYTES + 1) : 0;
    if (d->max_bytes < sentence) d->max_bytes = sentence;
    d->text = w2l_take(arena, (size_t)d->max_bytes + 1);
    d->words = w2l_take(arena, ((size_t)d->max_bytes / 2 + 1) * sizeof(w2l_word));
}

static double seconds_at(const w2l_model *m, int64_t frame) {
    return (double)(frame * m->stride - m->look_ahead) * m->hop / m->sample_rate;
}

void w2l_decoder_letter(w2l_decoder *d, int label, int64_t frame) {
    const w2l_model *m = d->model;
    const char *letter = m->letters[label];
    double step = (double)m->hop / m->sample_rate;
    if (d->bytes + 1 + MAX_LETTER_BYTES > d->max_bytes) {
        w2l_decoder_end(d);
        d->opened = d->frame;
    }
    if (!d->in_word) {
        double start = within(seconds_at(m, frame) + m->start_shift, 0, d->heard - step);
        if (d->word_count) {
            w2l_word *last = &d->words[d->word_count - 1];
            last->end = within(last->end, last->start + step, start);
            d->text[d->bytes++] = ' ';
        }
        d->words[d->word_count++] = (w2l_word){.first_byte = d->bytes, .start = start};
        d->in_word = 1;
    }
    w2l_word *word = &d->words[d->word_count - 1];
    size_t length = strlen(letter);
    memcpy(d->text + d->bytes, letter, length);
    d->bytes += (int)length, word->bytes += (int)length;
    word->end = within(seconds_at(m, frame + 1) + m->end_shift, word->start + step, d->heard);
}

void w2l_decoder_not_understood(w2l_decoder *d, int64_t first, int64_t last) {
    const w2l_model *m = d->model;
    double start = within(seconds_at(m, first) + m->start_shift, 0, d->heard);
    double end = within(seconds_at(m, last + 1) + m->end_shift, start, d->heard);
    if (d->heard > 0 && d->options->on_not_understood)
        d->options->on_not_understood(d->options->user, start, end);
}

void w2l_decoder_frame(w2l_decoder *d, const uint8_t *codes) {
    const w2l_model *m = d->model;
    int blank = m->classes - 1, best = 0, best_letter = -256;
    for (int i = 0; i < m->classes; i++) {
        if (codes[i] > codes[best]) best = i;
        if (i != blank && i != m->space && codes[i] > best_letter) best_letter = codes[i];
    }
    if ((float)(codes[best] - best_letter) * m->output.scale < MARGIN) {
        d->quiet = 0;
        if (d->opened < 0) d->opened = d->frame;
    } else if (d->opened >= 0) {
        d->quiet++;
    }
    if (d->opened >= 0) {
        if (best == m->space || d->quiet >= d->word_pause) d->in_word = 0;
        else if (best != blank && best != d->previous) w2l_decoder_letter(d, best, d->frame);
        d->previous = best;
        int64_t length = d->frame - d->opened;
        int too_long = length >= d->longest && (best == m->space || length >= 2 * d->longest);
        if (d->quiet >= d->segment_pause || too_long) w2l_decoder_end(d);
    }
    d->frame++;
}

w2l_text w2l_decoder_text(w2l_decoder *d) {
    int any = d->heard > 0;
    d->text[d->bytes] = '\0';
    return (w2l_text){any ? d->text : "", d->words, any ? d->word_count : 0,
                      d->intent,          d->slots, d->slot_count};
}

void w2l_decoder_end(w2l_decoder *d) {
    w2l_text text = w2l_decoder_text(d);
    if (text.word_count && d->options->on_final) d->options->on_final(d->options->user, &text);
    d->bytes = d->word_count = d->in_word = d->slot_count = 0;
    d->intent = NULL, d->opened = -1, d->previous = d->model->classes - 1;
}
