/* One window of samples to one frame of input codes, in float32. */
#include <math.h>

#include "parts.h"

void w2l_front_end_start(w2l_front_end *f, const w2l_model *m, w2l_arena *arena) {
    size_t half = (size_t)m->fft_size / 2;
    f->cosine = w2l_take(arena, half * sizeof(float));
    f->sine = w2l_take(arena, half * sizeof(float));
    f->real = w2l_take(arena, (half + 1) * sizeof(float));
    f->imaginary = w2l_take(arena, (half + 1) * sizeof(float));
    f->logs = w2l_take(arena, (size_t)m->bands * sizeof(float));
    f->reversed = w2l_take(arena, half * sizeof(uint16_t));
    for (size_t k = 0; arena->base && k < half; k++) {
        float angle = -3.14159265f * (float)k / (float)half;
        f->cosine[k] = cosf(angle);
        f->sine[k] = sinf(angle);
        f->reversed[k] = (uint16_t)(k ? f->reversed[k / 2] / 2 + k % 2 * (half / 2) : 0);
    }
}

/* A radix-2 FFT of n complex values, which are already in bit-reversed order. */
static void transform(const w2l_front_end *f, int n) {
    float *re = f->real, *im = f->imaginary;
    for (int span = 1, step = n; span < n; span *= 2, step /= 2) {
        for (int k = 0; k < span; k++) {
            float c = f->cosine[k * step], s = f->sine[k * step];
            for (int a = k, b = k + span; a < n; a += 2 * span, b += 2 * span) {
                float x = re[b] * c - im[b] * s, y = re[b] * s + im[b] * c;
                float u = re[a], v = im[a];
                re[a] = u + x, im[a] = v + y;
                re[b] = u - x, im[b] = v - y;
            }
        }
    }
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
        float x = odd_re * f->cosine[k] - odd_im * f->sine[k];
        float y = odd_re * f->sine[k] + odd_im * f->cosine[k];
        re[k] = scale * ((even_re + x) * (even_re + x) + (even_im + y) * (even_im + y));
        re[n - k] = scale * ((even_re - x) * (even_re - x) + (even_im - y) * (even_im - y));
    }
}

void w2l_front_end_frame(w2l_front_end *f, const w2l_model *m, const int16_t *window, uint8_t *codes) {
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
        for (int b = 0; m->cepstra && b < m->bands; b++) value += m->dct[i * m->bands + b] * f->logs[b];
        float steps = rintf((value - m->mean[i]) / m->deviation[i] / m->input.scale);
        float code = steps + (float)m->input.zero_point;
        codes[i] = code >= 255 ? 255 : code > 0 ? (uint8_t)code : 0;
    }
}
