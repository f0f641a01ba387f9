/* One window of samples to one frame of input codes. */
#include <math.h>
#include <string.h>

#include "parts.h"

#ifdef W2L_DOUBLE
#define REAL(function) function
#else
#define REAL(function) function##f
#endif

void w2l_front_end_start(w2l_front_end *f, const w2l_model *m, w2l_arena *arena) {
    size_t half = (size_t)m->fft_size / 2;
    f->cosine = w2l_take(arena, (half + half / 2 + 1) * sizeof(w2l_real));
    f->sine = w2l_take(arena, (half + half / 2 + 1) * sizeof(w2l_real));
    f->real = w2l_take(arena, (half + 1) * sizeof(w2l_real));
    f->imaginary = w2l_take(arena, (half + 1) * sizeof(w2l_real));
    f->logs = w2l_take(arena, (size_t)m->bands * sizeof(w2l_real));
    f->reversed = w2l_take(arena, half * sizeof(uint16_t));
    if (!arena->base) return;
    for (size_t i = 1, span = 1; i <= half + half / 2; i++) {
        if (i == 2 * span) span *= 2;
        w2l_real angle = (w2l_real)-3.14159265358979324 * (w2l_real)(i - span) / (w2l_real)span;
        f->cosine[i] = REAL(cos)(angle), f->sine[i] = REAL(sin)(angle);
    }
    for (size_t k = 0; k < half; k++)
        f->reversed[k] = (uint16_t)(k ? f->reversed[k / 2] / 2 + k % 2 * (half / 2) : 0);
}

static void butterflies(int count, const w2l_real *restrict c, const w2l_real *restrict s,
                        w2l_real *restrict a_re, w2l_real *restrict a_im, w2l_real *restrict b_re,
                        w2l_real *restrict b_im) {
    for (int k = 0; k < count; k++) {
        w2l_real x = b_re[k] * c[k] - b_im[k] * s[k], y = b_re[k] * s[k] + b_im[k] * c[k];
        b_re[k] = a_re[k] - x, b_im[k] = a_im[k] - y;
        a_re[k] += x, a_im[k] += y;
    }
}

static inline void stage(const w2l_front_end *f, int n, int span) {
    for (w2l_real *re = f->real, *im = f->imaginary; re < f->real + n;
         re += 2 * span, im += 2 * span)
        butterflies(span, f->cosine + span, f->sine + span, re, im, re + span, im + span);
}

/* A radix-2 FFT of n complex values, which are already in bit-reversed order. */
static void transform(const w2l_front_end *f, int n) {
    /* The first two stages turn only by right angles, and need no multiplying. */
    for (w2l_real *re = f->real, *im = f->imaginary; re < f->real + n; re += 4, im += 4) {
        w2l_real r0 = re[0] + re[1], r1 = re[0] - re[1], r2 = re[2] + re[3], r3 = re[2] - re[3];
        w2l_real i0 = im[0] + im[1], i1 = im[0] - im[1], i2 = im[2] + im[3], i3 = im[2] - im[3];
        re[0] = r0 + r2, re[1] = r1 + i3, re[2] = r0 - r2, re[3] = r1 - i3;
        im[0] = i0 + i2, im[1] = i1 - r3, im[2] = i0 - i2, im[3] = i1 + r3;
    }
    /* With a constant span, a compiler makes each short loop a few vector instructions. */
    stage(f, n, 4);
    if (n > 8) stage(f, n, 8);
    for (int span = 16; span < n; span *= 2) stage(f, n, span);
}

/* The power of bins k and n - k of the real signal, from those of the complex FFT. */
static void unfold(int count, const w2l_real *restrict c, const w2l_real *restrict s,
                   w2l_real *restrict re, const w2l_real *restrict im, w2l_real *restrict last_re,
                   const w2l_real *restrict last_im) {
    const w2l_real scale = 0.25f / 32768 / 32768;
    for (int k = 0; k < count; k++) {
        w2l_real even_re = re[k] + last_re[-k], even_im = im[k] - last_im[-k];
        w2l_real odd_re = im[k] + last_im[-k], odd_im = last_re[-k] - re[k];
        w2l_real x = odd_re * c[k] - odd_im * s[k], y = odd_re * s[k] + odd_im * c[k];
        re[k] = scale * ((even_re + x) * (even_re + x) + (even_im + y) * (even_im + y));
        last_re[-k] = scale * ((even_re - x) * (even_re - x) + (even_im - y) * (even_im - y));
    }
}

/* Even samples go in as real parts and odd ones as imaginary, so the FFT is half as long.
 * The power of bins 0 to fft_size / 2 ends up in f->real. */
static void power_spectrum(w2l_front_end *f, const w2l_model *m, const int16_t *samples) {
    int n = m->fft_size / 2, length = m->window_length;
    w2l_real *re = f->real, *im = f->imaginary;
    memset(re, 0, (size_t)n * sizeof *re), memset(im, 0, (size_t)n * sizeof *im);
    for (int t = 0; t < length; t += 2) re[f->reversed[t / 2]] = samples[t] * m->window[t];
    for (int t = 1; t < length; t += 2) im[f->reversed[t / 2]] = samples[t] * m->window[t];
    transform(f, n);
    re[n] = re[0], im[n] = im[0];
    unfold(n / 2, f->cosine + n, f->sine + n, re, im, re + n, im + n);
    re[n / 2] = (re[n / 2] * re[n / 2] + im[n / 2] * im[n / 2]) / 32768 / 32768;
}

void w2l_front_end_frame(w2l_front_end *f, const w2l_model *m, const int16_t *window,
                         uint8_t *restrict codes) {
    power_spectrum(f, m, window);
    const w2l_real *weight = m->band_weights;
    for (int band = 0; band < m->bands; band++) {
        const w2l_real *power = f->real + m->first_bins[band];
        w2l_real energy = 0;
        for (int k = 0; k < m->band_lengths[band]; k++) energy += *weight++ * power[k];
        /* Python rounds the energies and the features to float32, so the casts keep to it. */
        f->logs[band] = REAL(log)((float)energy + m->floor);
    }
    for (int i = 0, count = w2l_features(m); i < count; i++) {
        w2l_real value = m->cepstra ? 0 : f->logs[i];
        for (int b = 0; m->cepstra && b < m->bands; b++)
            value += m->dct[i * m->bands + b] * f->logs[b];
        float steps = rintf((float)((value - m->mean[i]) / m->deviation[i]) / m->input.scale);
        float code = steps + (float)m->input.zero_point;
        codes[i] = code >= 255 ? 255 : code > 0 ? (uint8_t)code : 0;
    }
}
