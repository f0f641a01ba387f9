/* One window of samples to one frame of input codes, in float32. */
#include <math.h>

#include "parts.h"

void w2l_front_end_start(w2l_front_end *f, const w2l_model *m, w2l_arena *arena) {
    size_t half = (size_t)m->fft_size / 2;
    f->cosine = w2l_take(arena, (half + half / 2 + 1) * sizeof(float));
    f->sine = w2l_take(arena, (half + half / 2 + 1) * sizeof(float));
    f->real = w2l_take(arena, (half + 1) * sizeof(float));
    f->imaginary = w2l_take(arena, (half + 1) * sizeof(float));
    f->logs = w2l_take(arena, (size_t)m->bands * sizeof(float));
    f->reversed = w2l_take(arena, half * sizeof(uint16_t));
    if (!arena->base) return;
    for (size_t i = 1, span = 1; i <= half + half / 2; i++) {
        if (i == 2 * span) span *= 2;
        float angle = -3.14159265f * (float)(i - span) / (float)span;
        f->cosine[i] = cosf(angle), f->sine[i] = sinf(angle);
    }
    for (size_t k = 0; k < half; k++)
        f->reversed[k] = (uint16_t)(k ? f->reversed[k / 2] / 2 + k % 2 * (half / 2) : 0);
}

static void butterflies(int count, const float *restrict c, const float *restrict s,
                        float *restrict a_re, float *restrict a_im, float *restrict b_re,
                        float *restrict b_im) {
    for (int k = 0; k < count; k++) {
        float x = b_re[k] * c[k] - b_im[k] * s[k], y = b_re[k] * s[k] + b_im[k] * c[k];
        b_re[k] = a_re[k] - x, b_im[k] = a_im[k] - y;
        a_re[k] += x, a_im[k] += y;
    }
}

/* A radix-2 FFT of n complex values, which are already in bit-reversed order. */
static void transform(const w2l_front_end *f, int n) {
    /* The first two stages turn only by right angles, and need no multiplying. */
    for (float *re = f->real, *im = f->imaginary; re < f->real + n; re += 4, im += 4) {
        float r0 = re[0] + re[1], r1 = re[0] - re[1], r2 = re[2] + re[3], r3 = re[2] - re[3];
        float i0 = im[0] + im[1], i1 = im[0] - im[1], i2 = im[2] + im[3], i3 = im[2] - im[3];
        re[0] = r0 + r2, re[1] = r1 + i3, re[2] = r0 - r2, re[3] = r1 - i3;
        im[0] = i0 + i2, im[1] = i1 - r3, im[2] = i0 - i2, im[3] = i1 + r3;
    }
    for (int span = 4; span < n; span *= 2)
        for (float *re = f->real, *im = f->imaginary; re < f->real + n;
             re += 2 * span, im += 2 * span)
            butterflies(span, f->cosine + span, f->sine + span, re, im, re + span, im + span);
}

/* Even samples go in as real parts and odd ones as imaginary, so the FFT is half as long.
 * The power of bins 0 to fft_size / 2 ends up in f->real. */
static void power_spectrum(w2l_front_end *f, const w2l_model *m, const int16_t *samples) {
    int n = m->fft_size / 2, length = m->window_length;
    float *re = f->real, *im = f->imaginary;
    for (int k = 0, t = 0; k < n; k++, t += 2) {
        re[f->reversed[k]] = t < length ? samples[t] * m->window[t] : 0;
        im[f->reversed[k]] = t + 1 < length ? samples[t + 1] * m->window[t + 1] : 0;
    }
    transform(f, n);
    re[n] = re[0], im[n] = im[0];
    const float scale = 0.25f / 32768 / 32768;
    for (int k = 0; k <= n / 2; k++) {
        float even_re = re[k] + re[n - k], even_im = im[k] - im[n - k];
        float odd_re = im[k] + im[n - k], odd_im = re[n - k] - re[k];
        float x = odd_re * f->cosine[n + k] - odd_im * f->sine[n + k];
        float y = odd_re * f->sine[n + k] + odd_im * f->cosine[n + k];
        re[k] = scale * ((even_re + x) * (even_re + x) + (even_im + y) * (even_im + y));
        re[n - k] = scale * ((even_re - x) * (even_re - x) + (even_im - y) * (even_im - y));
    }
}

void w2l_front_end_frame(w2l_front_end *f, const w2l_model *m, const int16_t *window,
                         uint8_t *codes) {
    power_spectrum(f, m, window);
    const float *weight = m->band_weights;
    for (int band = 0; band < m->bands; band++) {
        const float *power = f->real + m->first_bins[band];
        float energy = 0;
        for (int k = 0; k < m->band_lengths[band]; k++) energy += *weight++ * power[k];
        f->logs[band] = logf(energy + m->floor);
    }
    for (int i = 0; i < w2l_features(m); i++) {
        float value = m->cepstra ? 0 : f->logs[i];
        for (int b = 0; m->cepstra && b < m->bands; b++)
            value += m->dct[i * m->bands + b] * f->logs[b];
        float steps = rintf((value - m->mean[i]) / m->deviation[i] / m->input.scale);
        float code = steps + (float)m->input.zero_point;
        codes[i] = code >= 255 ? 255 : code > 0 ? (uint8_t)code : 0;
    }
}
