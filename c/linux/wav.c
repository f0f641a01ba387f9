#include "wav.h"

#include <stdlib.h>
#include <string.h>

#define CONVERT "convert it with: ffmpeg -i INPUT -ar 16000 -ac 1 output.wav"
#define TRUNCATED "the file is truncated; copy it again"
enum { MAX_CHANNELS = 32, UNKNOWN_SIZE = 0x7FFF0000 };

static uint32_t little(const uint8_t *bytes, int count) {
    uint32_t value = 0;
    while (count--) value = value << 8 | bytes[count];
    return value;
}

static int is_another_format(const uint8_t *start) {
    const char *marks[] = {"fLaC", "OggS", "ID3\3", "ID3\4", "FORM",
                           "RIFX", "RF64", "NIST",  ".snd",  "\x1a\x45\xdf\xa3"};
    for (size_t i = 0; i < sizeof marks / sizeof *marks; i++)
        if (!memcmp(start, marks[i], 4)) return 1;
    return 0;
}

const char *w2l_wav_open(w2l_wav *wav, FILE *file, int raw_rate) {
    uint8_t header[8], format[26] = {0};
    *wav = (w2l_wav){.file = file, .sample_rate = raw_rate, .channels = 1, .left = -1};
    wav->held_bytes = fread(wav->held, 1, 4, file);
    if (!wav->held_bytes) return "it is empty or cannot be read; record or copy it again";
    if ((wav->unchecked = memcmp(wav->held, "RIFF", 4)))
        return raw_rate && !is_another_format(wav->held) ? NULL : "not a WAV file; " CONVERT;
    wav->held_bytes = 0;
    if (fread(header, 1, 8, file) < 8) return TRUNCATED;
    while (fread(header, 1, 8, file) == 8) {
        uint32_t size = little(header + 4, 4);
        if (!memcmp(header, "data", 4)) {
            uint32_t kind =
                little(format, 2) == 0xFFFE ? little(format + 24, 2) : little(format, 2);
            wav->channels = (int)little(format + 2, 2),
            wav->sample_rate = (int)little(format + 4, 3);
            wav->left = size && size < UNKNOWN_SIZE ? (int64_t)size : -1;
            int plain = kind == 1 && little(format + 14, 2) == 16;
            return plain && wav->channels >= 1 && wav->channels <= MAX_CHANNELS
                       ? NULL
                       : "not 16-bit PCM; " CONVERT;
        }
        for (uint64_t i = 0; i < (uint64_t)size + size % 2; i++) {
            int byte = getc(file);
            if (byte == EOF) return TRUNCATED;
            if (i < sizeof format && !memcmp(header, "fmt ", 4)) format[i] = (uint8_t)byte;
        }
    }
    return TRUNCATED;
}

/* Tags may follow the samples. Anything else means that the header said too little. */
static const char *check_ending(w2l_wav *wav) {
    uint8_t name[4];
    if (fread(name, 1, 4, wav->file) < 4 || !memcmp(name, "ID3", 3) || !memcmp(name, "TAG", 3))
        return NULL;
    int is_tag = memcmp(name, "RIFF", 4) != 0;
    for (int i = 0; i < 4; i++) is_tag &= name[i] >= ' ' && name[i] <= '~';
    return is_tag ? NULL : "it holds more than its header says; " CONVERT;
}

/* The test of check_16_bit in w2l/runtime/audio/pcm.py. No samples mean the end. */
static int is_16_bit(w2l_wav *w, const int16_t *samples, size_t count) {
    for (size_t i = 0; i < count; i++, w->seen++) {
        int step = w->seen ? abs(samples[i] - w->previous) : 0;
        w->moves += step > 0, w->strides += step > 11000, w->leaps += step > 28000;
        w->even_sound |= w->seen % 2 == 0 && samples[i], w->previous = samples[i];
    }
    if (count && w->seen < 12000) return 1;
    w->unchecked = w->moves <= 500;
    if (!w->unchecked)
        return 100 * w->leaps <= 3 * w->moves && 2 * w->strides <= w->moves && w->even_sound;
    w->seen %= 2, w->moves = w->leaps = w->strides = 0;
    return 1;
}

const char *w2l_wav_read(w2l_wav *wav, int16_t *samples, size_t *count) {
    uint8_t bytes[4096];
    size_t frame = 2 * (size_t)wav->channels, held = wav->held_bytes;
    size_t wanted = (*count < sizeof bytes / frame ? *count : sizeof bytes / frame) * frame;
    if (wav->left >= 0 && (int64_t)wanted > wav->left) wanted = (size_t)wav->left;
    memcpy(bytes, wav->held, held);
    size_t got = held + fread(bytes + held, 1, wanted > held ? wanted - held : 0, wav->file);
    wav->held_bytes = 0;
    *count = got / frame < *count ? got / frame : *count;
    for (size_t i = 0, end = *count; i < end && wav->channels == 1; i++) /* the quick, usual case */
        samples[i] = (int16_t)(bytes[2 * i] | bytes[2 * i + 1] << 8);
    for (size_t i = 0; i < *count && wav->channels > 1; i++) {
        int sum = 0;
        for (size_t at = i * frame; at < (i + 1) * frame; at += 2)
            sum += (int16_t)(bytes[at] | bytes[at + 1] << 8);
        samples[i] = (int16_t)(sum / wav->channels);
    }
    if (wav->unchecked && !is_16_bit(wav, samples, *count))
        return "it does not look like 16-bit PCM; send that, as `ffmpeg -f s16le` does";
    if (wav->left < 0) return NULL;
    wav->left -= (int64_t)got;
    return got < wanted ? TRUNCATED : got ? NULL : check_ending(wav);
}
