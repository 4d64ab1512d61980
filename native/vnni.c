/* `Int8Linear` with AVX-512 VNNI. Each tile of the product is rescaled and activated before it leaves the registers. */
#include "avx512.h"

#define AHEAD 1024 /* values */

/* Times the orthogonal Hadamard matrix of order 16. */
static inline __m512 rotate(__m512 x) {
    x = x * (__m512){1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1} + _mm512_permute_ps(x, 0xB1);
    x = x * (__m512){1, 1, -1, -1, 1, 1, -1, -1, 1, 1, -1, -1, 1, 1, -1, -1} + _mm512_permute_ps(x, 0x4E);
    x = x * (__m512){1, 1, 1, 1, -1, -1, -1, -1, 1, 1, 1, 1, -1, -1, -1, -1} + _mm512_shuffle_f32x4(x, x, 0xB1);
    x = x * (__m512){1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1, -1, -1, -1} + _mm512_shuffle_f32x4(x, x, 0x4E);
    return x * 0.25f;
}

/* As in int8.c, and three times as fast. */
void quantise(const float *x, uint8_t *integers, float *scales, count rows, count channels, count zero) {
#pragma omp parallel for schedule(static)
    for (count row = 0; row < rows; row++) {
        __m512 rotated[channels / LANES];
        /* Compared as integers, magnitudes keep their order, and NaN is above them all. */
        __m512i largest = (__m512i)_mm512_set1_ps(1e-30f);
        for (count i = 0; i < channels / LANES; i++) {
            const float *values = x + row * channels + i * LANES;
            __builtin_prefetch(values + AHEAD);
            rotated[i] = rotate(_mm512_loadu_ps(values));
            largest = _mm512_max_epi32(largest, (__m512i)_mm512_abs_ps(rotated[i]));
        }
        scales[row] = _mm_cvtss_f32((__m128)_mm_cvtsi32_si128(_mm512_reduce_max_epi32(largest))) / 127;
        float factor = 1 / scales[row];
        for (count i = 0; i < channels / LANES; i++) {
            __m512i rounded = _mm512_add_epi32(_mm512_cvtps_epi32(rotated[i] * factor), _mm512_set1_epi32(zero));
            _mm_storeu_si128((__m128i *)(integers + row * channels + i * LANES), _mm512_cvtepi32_epi8(rounded));
        }
    }
}

/* NaN for NaN. */
static inline __m512 power_of_two(__m512 x) {
    x = _mm512_min_ps(_mm512_set1_ps(126), _mm512_max_ps(_mm512_set1_ps(-126), x));
    __m512 whole = _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC), f = x - whole;
    return _mm512_scalef_ps(NEAR_ONE(f), whole);
}

/* `x` is [rows, inputs], each an int8 plus 128. `weights` is [outputs / 64, inputs / 4, 64, 4], padded with zeros, as
   are `offsets` (-128 times the sum of an output's weights), `scales` and `bias`. */
void multiply(const uint8_t *x, const float *row_scales, const int8_t *weights, const int32_t *offsets,
              const float *scales, const float *bias, float *y, count rows, count inputs, count outputs,
              count with_gelu) {
#pragma omp parallel for collapse(2) schedule(static)
    for (count block = 0; block < count_blocks(rows); block++)
        for (count column = 0; column < outputs; column += COLUMNS)
            for (count first = first_row(block, rows), end = first_row(block + 1, rows), row = first; row < end;
                 row += ROWS) {
                const int32_t *fours[ROWS];
                __m512i sums[ROWS][VECTORS];
                EACH_ROW {
                    fours[r] = (const int32_t *)(x + least(row + r, rows - 1) * inputs);
                    EACH_VECTOR sums[r][v] = _mm512_loadu_si512(offsets + column + v * LANES);
                }
                const int32_t *panel = (const int32_t *)(weights + column * inputs);
                /* The first four tiles each fetch a quarter of the next panel, or its first tile would wait for it. */
                count quarter = least((row - first) / ROWS, 3);
                const int8_t *ahead = weights + (column + COLUMNS + quarter * COLUMNS / 4) * inputs;
                for (count k = 0; k < inputs / 4; k++) {
                    __builtin_prefetch(ahead + k * 64, 0, 2);
                    __m512i w[VECTORS];
                    EACH_VECTOR w[v] = _mm512_loadu_si512(panel + k * COLUMNS + v * LANES);
                    EACH_ROW {
                        __m512i four = _mm512_set1_epi32(fours[r][k]);
                        /* With the intrinsic, GCC 12 copies every sum to another register and back. */
                        EACH_VECTOR __asm__("vpdpbusd %2, %1, %0" : "+v"(sums[r][v]) : "v"(four), "v"(w[v]));
                    }
                }
                EACH_ROW if (row + r < rows) EACH_VECTOR {
                    count at = column + v * LANES;
                    __m512 value = _mm512_cvtepi32_ps(sums[r][v]) * row_scales[row + r];
                    value = value * _mm512_loadu_ps(scales + at) + _mm512_loadu_ps(bias + at);
                    if (with_gelu) value = GELU(value);
                    _mm512_mask_storeu_ps(y + (row + r) * outputs + at, first_lanes(outputs - at), value);
                }
            }
}
