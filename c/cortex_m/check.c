/* The front end and decoder on an emulated Cortex-M4, against golden vectors in host files.
 * No network runs here: the callback checks the input codes, and replays the golden output. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "micro.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define CPACR REGISTER(0xE000ED88)
#define SYSTICK_CONTROL REGISTER(0xE000E010)
#define SYSTICK_RELOAD REGISTER(0xE000E014)
#define SYSTICK_VALUE REGISTER(0xE000E018)
enum {
    INSTRUCTIONS_A_TICK = 40,
    STACK_WORDS = 1024,
    UNTOUCHED = 0x5A5A5A5A
}; /* under -icount shift=0 */

extern void _start(void);

static void reset(void) {
    CPACR |= 0xFu << 20; /* the FPU */
    _start();
}

__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {
    (void (*)(void))0x20400000, reset};

typedef struct {
    uint8_t *input, *output;
    size_t input_bytes, output_bytes, input_at, output_at;
    uint32_t callback_ticks;
    int equal, most;
    char text[256];
} replay;

static uint32_t ticks_since(uint32_t start) { return (start - SYSTICK_VALUE) & 0xFFFFFF; }

static void *load(const char *name, size_t *bytes) {
    FILE *file = fopen(name, "rb");
    void *content = malloc(300000);
    if (!file || !content) exit(2);
    *bytes = fread(content, 1, 300000, file);
    fclose(file);
    return content;
}

static int network(void *user, int frames, uint8_t *const *inputs, uint8_t *const *outputs) {
    replay *r = user;
    uint32_t start = SYSTICK_VALUE;
    for (int i = 0; i < frames * micro_model.bands && r->input_at < r->input_bytes; i++) {
        int steps = abs(inputs[0][i] - r->input[r->input_at++]);
        r->equal += !steps, r->most = steps > r->most ? steps : r->most;
    }
    for (int i = 0;
         i < frames / micro_model.stride * micro_model.classes && r->output_at < r->output_bytes;
         i++)
        outputs[0][i] = r->output[r->output_at++];
    r->callback_ticks += ticks_since(start);
    return 0;
}

static void on_final(void *user, const w2l_text *final) {
    char *text = ((replay *)user)->text;
    if (strlen(text) + strlen(final->text) < 250)
        strcat(*text ? strcat(text, " ") : text, final->text);
}

int main(void) {
    static replay r;
    size_t pcm_bytes;
    int16_t *pcm = load("pcm", &pcm_bytes);
    r.input = load("input_codes", &r.input_bytes), r.output = load("output_codes", &r.output_bytes);
    w2l_options options = {.network = network, .on_final = on_final, .user = &r};
    size_t needed = w2l_memory_needed(&micro_model, &options), state = 0;
    for (int i = 0; i < micro_model.state_count; i++)
        state += 2 * (size_t)micro_model.states[i].size;
    w2l *recognizer = w2l_start(&micro_model, &options, malloc(needed), needed);

    volatile uint32_t *stack;
    __asm__ volatile("mov %0, sp" : "=r"(stack));
    for (int i = 1; i <= STACK_WORDS; i++) stack[-i] = UNTOUCHED;
    SYSTICK_RELOAD = 0xFFFFFF, SYSTICK_CONTROL = 5;
    uint32_t start = SYSTICK_VALUE;
    if (w2l_feed(recognizer, pcm, pcm_bytes / 2) || w2l_finish(recognizer)) return 1;
    uint32_t ticks = ticks_since(start) - r.callback_ticks;
    int depth = STACK_WORDS;
    while (depth && stack[-depth] == UNTOUCHED) depth--;

    printf("{\"text\": \"%s\", \"equal_codes\": %d, \"codes\": %u, \"max_steps\": %d, "
           "\"instructions\": %lu, "
           "\"memory\": %u, \"state\": %u, \"stack\": %d}\n",
           r.text, r.equal, r.input_at, r.most, ticks * INSTRUCTIONS_A_TICK, needed, state,
           4 * depth);
    return 0;
}
