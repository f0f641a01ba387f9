/* w2l-c: a line for each utterance of WAV files, or of live PCM on standard input. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "litert.h"
#include "wav.h"

#define USAGE                                                                                      \
    "usage: w2l-c [--json] [--grammar FILE] [--wake FILE] [--strictness X] MODEL.tflite "          \
    "AUDIO.wav...   (- reads 16-bit PCM from standard input; `w2l grammar` writes each FILE)"
/* Output frames for each call of the network. More are quicker, and fewer answer sooner. */
enum { LIVE_CHUNK = 2, FILE_CHUNK = 256 };

typedef struct {
    w2l_tables tables;
    w2l_litert net;
    FILE *messages;
    const char *audio;
    int json, fixed_chunk;
    w2l_grammar commands, wake;
    w2l_options options;
} program;

static volatile sig_atomic_t stopped;

/* Ctrl-C and SIGTERM are how live audio ends, so they must still let the text out. */
static void stop(int number) {
    int nothing = open("/dev/null", O_RDONLY);
    stopped = number;
    dup2(nothing, STDIN_FILENO);
    close(nothing);
}

static int run_network(void *user, int frames, uint8_t *const *inputs, uint8_t *const *outputs) {
    program *p = user;
    return w2l_litert_run(&p->net, p->fixed_chunk ? p->fixed_chunk : frames, inputs, outputs);
}

static void print_string(const char *text, size_t bytes) {
    putchar('"');
    for (size_t i = 0; i < bytes; i++) {
        unsigned char byte = (unsigned char)text[i];
        printf(byte < ' ' || byte == '"' || byte == '\\' ? "\\u%04x" : "%c", byte);
    }
    putchar('"');
}

static void print_start(const program *p, const char *text, double start, double end) {
    printf("{\"audio\": "), print_string(p->audio, strlen(p->audio));
    printf(", \"text\": "), print_string(text, strlen(text));
    printf(", \"start\": %.3f, \"end\": %.3f, \"words\": [", start, end);
}

static void print_intent(const w2l_text *final) {
    printf(", \"intent\": "), print_string(final->intent, strlen(final->intent));
    printf(", \"slots\": {");
    for (int i = 0; i < final->slot_count; i++) {
        fputs(i ? ", " : "", stdout);
        print_string(final->slots[i].name, strlen(final->slots[i].name));
        printf(": %s", final->slots[i].json);
    }
    putchar('}');
}

static void print_final(void *user, const w2l_text *final) {
    program *p = user;
    if (isatty(fileno(p->messages))) fputs("\r\x1b[K", p->messages);
    if (p->json) {
        print_start(p, final->text, final->words[0].start, final->words[final->word_count - 1].end);
        for (const w2l_word *word = final->words; word < final->words + final->word_count; word++) {
            printf("%s{\"word\": ", word == final->words ? "" : ", ");
            print_string(final->text + word->first_byte, (size_t)word->bytes);
            printf(", \"start\": %.3f, \"end\": %.3f}", word->start, word->end);
        }
        putchar(']');
        if (final->intent) print_intent(final);
    }
    puts(p->json ? "}" : final->text);
    fflush(stdout);
}

static void print_not_understood(void *user, double start, double end) {
    print_start(user, "", start, end), puts("]}");
    fflush(stdout);
}

static const char *transcribe(program *p, FILE *file) {
    w2l_model *m = &p->tables.model;
    w2l_wav wav;
    int live = file == stdin, failed = 0;
    const char *fault = w2l_wav_open(&wav, file, live ? m->sample_rate : 0);
    if (fault) return fault;
    if (wav.sample_rate != m->sample_rate) {
        static char message[128];
        snprintf(message, sizeof message,
                 "it is at %d Hz; convert it with: ffmpeg -i INPUT -ar %d output.wav",
                 wav.sample_rate, m->sample_rate);
        return message;
    }
    m->chunk_frames =
        p->fixed_chunk ? p->fixed_chunk : m->stride * (live ? LIVE_CHUNK : FILE_CHUNK);
    size_t size = w2l_memory_needed(m, &p->options), count = 1;
    void *memory = malloc(size);
    w2l *recognizer = w2l_start(m, &p->options, memory, size);
    if (!recognizer) return "out of memory";
    while (count && !fault && !failed) {
        int16_t samples[2048];
        count = live ? 320 : 2048;
        fault = w2l_wav_read(&wav, samples, &count);
        failed = w2l_feed(recognizer, samples, count);
        if (live && isatty(fileno(p->messages))) {
            w2l_text partial = w2l_partial(recognizer);
            int shown =
                partial.word_count > 10 ? partial.words[partial.word_count - 10].first_byte : 0;
            fprintf(p->messages, "\r\x1b[K%s", partial.text + shown);
        }
    }
    if (!failed && !(fault && wav.left < 0)) failed = w2l_finish(recognizer);
    free(memory);
    return failed    ? "LiteRT cannot run the model, so that is damaged; copy it again"
           : stopped ? NULL
                     : fault;
}

/* An empty file or a folder gives no bytes, which its reader then names. */
static const char *map(const char *path, const uint8_t **content, size_t *size) {
    struct stat status;
    int file = open(path, O_RDONLY);
    if (file < 0 || fstat(file, &status)) return "it cannot be opened; check the path";
    *content = mmap(NULL, *size = (size_t)status.st_size, PROT_READ, MAP_PRIVATE, file, 0);
    close(file);
    if (*content == MAP_FAILED) *content = NULL, *size = 0;
    return NULL;
}

static const char *load_grammar(program *p, const char *path, w2l_grammar *grammar) {
    const uint8_t *content;
    size_t size;
    if (map(path, &content, &size))
        return "it cannot be opened; pass a file that `w2l grammar` wrote";
    return w2l_read_grammar(content, size, &p->tables.model, grammar);
}

static const char *load(program *p, const char *path) {
    const uint8_t *content;
    size_t size;
    const char *unopened = map(path, &content, &size);
    if (unopened) return unopened;
    if (!size) return "not a TFLite model; pass a .tflite file from w2l export";
    const char *fault = w2l_read_metadata(content, size, &p->tables);
    p->fixed_chunk = p->tables.model.chunk_frames;
    return fault ? fault : w2l_litert_open(&p->net, content, size, &p->tables);
}

static int report(program *p, const char *name, const char *fault) {
    if (fault) fprintf(p->messages, "error: %s: %s\n", name, fault);
    return fault != NULL;
}

int main(int argc, char **argv) {
    static program p;
    const char *commands = NULL, *wake = NULL;
    int count = 0, misused = 0;
    p.options = (w2l_options){
        .network = run_network, .on_final = print_final, .user = &p, .max_bytes = 16384};
    for (int i = 1; i < argc; i++) {
        char *flag = argv[i], *rest;
        if (!strcmp(flag, "--help") || !strcmp(flag, "-h")) return puts(USAGE) < 0;
        if (!strcmp(flag, "--json")) p.json = 1, p.options.on_not_understood = print_not_understood;
        else if (flag[0] != '-' || !flag[1]) argv[count++] = flag;
        else if (++i == argc) misused = 1;
        else if (!strcmp(flag, "--grammar")) commands = argv[i], p.options.commands = &p.commands;
        else if (!strcmp(flag, "--wake")) wake = argv[i], p.options.wake = &p.wake;
        else if (!strcmp(flag, "--strictness")) {
            float value = strtof(argv[i], &rest);
            misused |= *rest || rest == argv[i] || !(value >= 0 && value <= 1);
            p.options.strictness = value + 1e-9f; /* 0 would take the default */
        } else misused = 1;
    }
    if (count < 2 || misused) return fputs("error: " USAGE "\n", stderr), 2;

    /* LiteRT logs straight to descriptor 2, so our own messages get a copy of it. */
    p.messages = fdopen(dup(STDERR_FILENO), "w");
    if (!p.messages || (!getenv("W2L_VERBOSE") && !freopen("/dev/null", "w", stderr))) return 1;
    setvbuf(p.messages, NULL, _IONBF, 0);

    int unloaded = report(&p, argv[0], load(&p, argv[0])) ||
                   (commands && report(&p, commands, load_grammar(&p, commands, &p.commands))) ||
                   (wake && report(&p, wake, load_grammar(&p, wake, &p.wake)));
    int status = unloaded;
    for (int i = 1; i < count && !unloaded; i++) {
        int live = !strcmp(argv[i], "-");
        FILE *file = live ? stdin : fopen(argv[i], "rb");
        signal(SIGINT, live ? stop : SIG_DFL), signal(SIGTERM, live ? stop : SIG_DFL);
        p.audio = argv[i];
        status |= report(&p, argv[i],
                         file ? transcribe(&p, file) : "it cannot be opened; check the path");
        if (file && !live) fclose(file);
    }
    if (ferror(stdout)) status = report(&p, "the output", "it cannot be written; free some space");
    w2l_litert_close(&p.net);
    fclose(p.messages);
    return status;
}
