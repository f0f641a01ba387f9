/* Samples to windows, frames to chunks, and the network's state from one chunk to the next. */
#include <string.h>

#include "commands.h"

struct w2l {
    const w2l_model *model;
    w2l_options options;
    w2l_front_end front_end;
    w2l_decoder decoder;
    w2l_listener *listener; /* NULL for greedy decoding */
    int16_t *window;
    int samples; /* in the window */
    int frames;  /* in inputs[0], of which the first `context` have been decoded already */
    int context;
    int heard_sound;
    int64_t total_frames;
    uint8_t **inputs, **outputs;
};

/* A file with no state is given the frames before each chunk again. */
static int max_context(const w2l_model *m) {
    return m->state_count ? 0 : (m->receptive_field + m->stride - 1) / m->stride * m->stride;
}

static void lay_out(w2l *r, const w2l_model *m, const w2l_options *options, w2l_arena *arena) {
    *r = (w2l){.model = m, .options = *options};
    w2l_front_end_start(&r->front_end, m, arena);
    w2l_decoder_start(&r->decoder, m, &r->options, arena);
    if (options->commands || options->wake) {
        w2l_listener counted;
        r->listener = w2l_take(arena, sizeof counted);
        w2l_listener_start(arena->base ? r->listener : &counted, &r->decoder, arena);
    }
    r->window = w2l_take(arena, (size_t)m->window_length * sizeof(int16_t));
    r->inputs = w2l_take(arena, ((size_t)m->state_count + 1) * sizeof(uint8_t *));
    r->outputs = w2l_take(arena, ((size_t)m->state_count + 1) * sizeof(uint8_t *));
    size_t frames = (size_t)(max_context(m) + m->chunk_frames);
    for (int i = 0; i <= m->state_count; i++) {
        size_t in = i ? (size_t)m->states[i - 1].size : frames * (size_t)w2l_features(m);
        size_t out = i ? in : frames / (size_t)m->stride * (size_t)m->classes;
        uint8_t *input = w2l_take(arena, in), *output = w2l_take(arena, out);
        if (!arena->base) continue;
        r->inputs[i] = input, r->outputs[i] = output;
        memset(input, i ? m->states[i - 1].zero_point : m->input.zero_point, in);
    }
}

size_t w2l_memory_needed(const w2l_model *model, const w2l_options *options) {
    w2l counted;
    w2l_arena arena = {NULL, 0};
    w2l_take(&arena, sizeof(w2l));
    lay_out(&counted, model, options, &arena);
    return arena.used;
}

w2l *w2l_start(const w2l_model *model, const w2l_options *options, void *memory, size_t size) {
    if (!memory || size < w2l_memory_needed(model, options)) return NULL;
    w2l_arena arena = {memory, 0};
    w2l *r = w2l_take(&arena, sizeof(w2l));
    lay_out(r, model, options, &arena);
    return r;
}

static int run_chunk(w2l *r) {
    const w2l_model *m = r->model;
    int first = r->context / m->stride, end = (r->frames + m->stride - 1) / m->stride;
    /* The network is causal, so whatever lies after the last frame of a short chunk does no harm.
     */
    int status = r->options.network(r->options.user, end * m->stride, r->inputs, r->outputs);
    r->decoder.heard = r->heard_sound ? (double)r->total_frames * m->hop / m->sample_rate : 0;
    for (int t = first; !status && t < end; t++) {
        if (r->listener) w2l_listener_frame(r->listener, r->outputs[0] + t * m->classes);
        else w2l_decoder_frame(&r->decoder, r->outputs[0] + t * m->classes);
    }
    for (int i = 1; i <= m->state_count; i++) {
        uint8_t *next = r->outputs[i];
        r->outputs[i] = r->inputs[i], r->inputs[i] = next;
    }
    int size = w2l_features(m), kept = r->frames < max_context(m) ? r->frames : max_context(m);
    memmove(r->inputs[0], r->inputs[0] + (r->frames - kept) * size, (size_t)(kept * size));
    r->frames = r->context = kept;
    return status;
}

static uint8_t *next_frame(w2l *r) { return r->inputs[0] + r->frames++ * w2l_features(r->model); }

static int run_if_full(w2l *r) {
    return r->frames - r->context == r->model->chunk_frames ? run_chunk(r) : 0;
}

int w2l_feed(w2l *r, const int16_t *samples, size_t count) {
    const w2l_model *m = r->model;
    int status = 0;
    while (count && !status) {
        size_t room = (size_t)(m->window_length - r->samples), taken = count < room ? count : room;
        for (size_t i = 0; i < taken && !r->heard_sound; i++) r->heard_sound = samples[i] != 0;
        if (r->listener) w2l_listener_samples(r->listener, samples, taken);
        memcpy(r->window + r->samples, samples, taken * sizeof(int16_t));
        r->samples += (int)taken, samples += taken, count -= taken;
        if (r->samples < m->window_length) break;
        w2l_front_end_frame(&r->front_end, m, r->window, next_frame(r));
        r->total_frames++;
        r->samples -= m->hop;
        memmove(r->window, r->window + m->hop, (size_t)r->samples * sizeof(int16_t));
        status = run_if_full(r);
    }
    return status;
}

int w2l_finish(w2l *r) {
    const w2l_model *m = r->model;
    int status = 0;
    for (int i = 0; i < m->look_ahead && !status; i++) {
        memset(next_frame(r), m->input.zero_point, (size_t)w2l_features(m));
        status = run_if_full(r);
    }
    if (!status && r->frames > r->context) status = run_chunk(r);
    if (r->listener) w2l_listener_end(r->listener);
    w2l_decoder_end(&r->decoder);
    return status;
}

w2l_text w2l_partial(w2l *r) { return w2l_decoder_text(&r->decoder); }
