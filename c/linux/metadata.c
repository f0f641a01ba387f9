/* The metadata is JSON as w2l writes it: ASCII, with no spaces, and no key that means two things.
 */
#define _GNU_SOURCE
#include "metadata.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DAMAGED "its metadata is damaged; copy it again"

/* A place in the JSON. After any fault, `at` stays NULL. */
typedef struct {
    const char *at;
} cursor;

static int takes(cursor *c, const char *text) {
    if (!c->at || strncmp(c->at, text, strlen(text))) return 0;
    c->at += strlen(text);
    return 1;
}

static void expect(cursor *c, const char *text) {
    if (!takes(c, text)) c->at = NULL;
}

static void seek(cursor *c, const char *json, const char *key) {
    const char *found = c->at ? strstr(json, key) : NULL;
    c->at = found ? found + strlen(key) : NULL;
}

static double number(cursor *c, double low, double high) {
    char *end = NULL;
    double value = c->at ? strtod(c->at, &end) : low;
    c->at = end != c->at && value >= low && value <= high ? end : NULL;
    return c->at ? value : low;
}

static int whole(cursor *c, const char *json, const char *key, int low, int high) {
    seek(c, json, key);
    return (int)number(c, low, high);
}

static int list(cursor *c, w2l_real *values, int room, double low) {
    int count = 0;
    expect(c, "[");
    do {
        if (count == room) c->at = NULL;
        if (c->at) values[count++] = (w2l_real)number(c, low, 1e6);
    } while (takes(c, ","));
    expect(c, "]");
    return count;
}

static unsigned escaped_unit(cursor *c) {
    char digits[5] = "";
    if (c->at && strspn(c->at, "0123456789abcdef") >= 4) memcpy(digits, c->at, 4);
    c->at = digits[0] ? c->at + 4 : NULL;
    return (unsigned)strtoul(digits, NULL, 16);
}

static void letter(cursor *c, char *utf8) {
    unsigned code = 0;
    if (takes(c, "\\u")) {
        code = escaped_unit(c);
        if (code >> 10 == 0x36 && takes(c, "\\u"))
            code = 0x10000 + ((code & 1023) << 10 | (escaped_unit(c) & 1023));
    } else if (takes(c, "\\"), *c->at) {
        code = (unsigned char)*c->at++;
    }
    if (code < ' ') c->at = NULL;
    int extra = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    utf8[0] = (char)(extra ? 0xFF80u >> extra | code >> 6 * extra : code);
    for (int i = 1; i <= extra; i++) utf8[i] = (char)(0x80 | (code >> 6 * (extra - i) & 63));
    utf8[extra + 1] = '\0';
}

static void read_alphabet(cursor *c, const char *json, w2l_tables *t) {
    w2l_model *m = &t->model;
    m->letters = t->letters, m->space = -1;
    seek(c, json, "\"alphabet\":\"");
    for (m->classes = 1; c->at && !takes(c, "\"") && m->classes < MAX_CLASSES; m->classes++) {
        char *spelling = t->spellings[m->classes - 1];
        letter(c, spelling);
        t->letters[m->classes - 1] = spelling;
        if (spelling[0] == ' ') m->space = m->classes - 1;
    }
    if (m->space < 0) c->at = NULL;
}

static void read_front_end(cursor *c, const char *json, w2l_tables *t) {
    w2l_model *m = &t->model;
    m->window = t->window, m->band_weights = t->band_weights, m->dct = t->dct;
    m->first_bins = t->first_bins, m->band_lengths = t->band_lengths;
    m->mean = t->mean, m->deviation = t->deviation;
    m->sample_rate = whole(c, json, "\"sample_rate\":", 4000, 48000);
    m->fft_size = whole(c, json, "\"fft_size\":", 16, MAX_FFT);
    seek(c, json, "\"window\":");
    m->window_length = list(c, t->window, m->fft_size, -1e6);
    m->hop = whole(c, json, "\"hop\":", 16, m->window_length);
    seek(c, json, "\"floor\":");
    m->floor = (w2l_real)number(c, 1e-20, 1);

    int used = 0, bins = m->fft_size / 2 + 1;
    seek(c, json, "\"mel_bands\":[");
    do {
        expect(c, "{\"first_bin\":");
        int first = (int)number(c, 0, bins - 1), room = 2 * MAX_FFT - used;
        expect(c, ",\"weights\":");
        int length = list(c, t->band_weights + used, room < bins - first ? room : bins - first, 0);
        expect(c, "}");
        t->first_bins[m->bands] = (uint16_t)first, t->band_lengths[m->bands++] = (uint16_t)length;
        used += length;
    } while (m->bands < MAX_BANDS && takes(c, ","));
    expect(c, "]");

    seek(c, json, "\"dct\":[");
    while (c->at && !takes(c, "]")) {
        if (m->cepstra == MAX_BANDS ||
            list(c, t->dct + m->cepstra++ * m->bands, m->bands, -1e6) != m->bands)
            c->at = NULL;
        takes(c, ",");
    }
    int features = m->cepstra ? m->cepstra : m->bands;
    seek(c, json, "\"mean\":");
    if (list(c, t->mean, features, -1e6) != features) c->at = NULL;
    seek(c, json, "\"deviation\":");
    if (list(c, t->deviation, features, 1e-6) != features) c->at = NULL;
}

static const char *read_json(const char *json, w2l_tables *t) {
    w2l_model *m = &t->model;
    cursor c = {json};
    *m = (w2l_model){.states = t->states};
    int version = whole(&c, json, "\"format_version\":", 1, 1000000);
    if (version > 2) return "it has a newer format; upgrade w2l-c";
    const char *lacked =
        "it needs a front end or a network that w2l-c lacks; run it with w2l transcribe";
    if (version == 2 || strstr(json, "\"scheme\":\"float\"")) return lacked;
    read_alphabet(&c, json, t);
    read_front_end(&c, json, t);
    m->stride = whole(&c, json, "\"stride\":", 1, 64);
    m->look_ahead = whole(&c, json, "\"look_ahead\":", 0, 1000);
    m->receptive_field = whole(&c, json, "\"receptive_field\":", 1, 20000);
    seek(&c, json, "\"chunk_frames\":");
    m->chunk_frames = takes(&c, "null") ? 0 : (int)number(&c, 1, 3000);
    if (!c.at || m->chunk_frames % m->stride) return DAMAGED;
    return m->fft_size & (m->fft_size - 1) ? lacked : NULL;
}

static const char *read_word_shift(const uint8_t *file, size_t size, w2l_model *m) {
    char json[96] = "{\"start_shift\":-0.1,\"end_shift\":0.14}"; /* unless the file has its own */
    const uint8_t *own = memmem(file, size, json, strlen("{\"start_shift\":"));
    size_t left = own ? size - (size_t)(own - file) : 0;
    if (own) memcpy(json, own, left < sizeof json ? left : sizeof json - 1);
    cursor c = {json};
    expect(&c, "{\"start_shift\":");
    m->start_shift = number(&c, -2, 2);
    expect(&c, ",\"end_shift\":");
    m->end_shift = number(&c, -2, 2);
    return c.at ? NULL : DAMAGED;
}

/* CRC-32, with the eight digits that hold it read as zeros. Files from before it have none. */
static int is_intact(const uint8_t *file, size_t size) {
    const uint8_t *mark = memmem(file, size, "w2l-crc32:", 10);
    if (!mark) return 1;
    size_t digits = (size_t)(mark - file) + 10;
    uint32_t table[256], crc = 0xFFFFFFFF;
    for (uint32_t i = 0; i < 256; i++) {
        table[i] = i;
        for (int bit = 0; bit < 8; bit++)
            table[i] = table[i] >> 1 ^ (table[i] & 1 ? 0xEDB88320 : 0);
    }
    for (size_t i = 0; i < size; i++)
        crc = crc >> 8 ^ table[(crc ^ (i >= digits && i < digits + 8 ? '0' : file[i])) & 255];
    char expected[9];
    snprintf(expected, sizeof expected, "%08x", (unsigned)~crc);
    return size - digits >= 8 && !memcmp(file + digits, expected, 8);
}

const char *w2l_read_metadata(const uint8_t *file, size_t size, w2l_tables *tables) {
    if (size < 8 || memcmp(file + 4, "TFL3", 4))
        return "not a TFLite model; pass a .tflite file from w2l export";
    if (!is_intact(file, size))
        return "its checksum is wrong, so it is truncated or damaged; copy it again";
    const uint8_t *start = memmem(file + 8, size - 8, "{\"format_version\":", 18);
    if (!start) return "it is truncated, or has no w2l metadata; use a whole file from w2l export";
    size_t length =
        start[-4] | (size_t)start[-3] << 8 | (size_t)start[-2] << 16 | (size_t)start[-1] << 24;
    if (length > size - (size_t)(start - file)) return DAMAGED;
    char *json = strndup((const char *)start, length);
    const char *fault = json ? read_json(json, tables) : "out of memory";
    free(json);
    return fault ? fault : read_word_shift(file, size, &tables->model);
}
