/* What `Int8Linear` does before and after a product of ours, with AVX-512. */
#include "avx512.h"

#define VALUES_AHEAD 1024

/* Times the orthogonal Hadamard matrix of order 16. */
static inline __m512 rotate(__m512 x) {
    x = x * (__m512){1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1} + _mm512_permute_ps(x, 0xB1);
    x = x * (__m512){1, 1, -1, -1, 1, 1, -1, -1, 1, 1, -1, -1, 1, 1, -1, -1} + _mm512_permute_ps(x, 0x4E);
    x = x * (__m512){1, 1, 1, 1, -1, -1, -1, -1, 1, 1, 1, 1, -1, -1, -1, -1} + _mm512_shuffle_f32x4(x, x, 0xB1);
    x = x * (__m512){1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1, -1, -1, -1} + _mm512_shuffle_f32x4(x, x, 0x4E);
    return x * 0.25f;
}

/* Returns the row's scale. */
static inline float quantise_row(const float *x, uint8_t *integers, count channels, count zero) {
    __m512 rotated[channels / LANES];
    /* Compared as integers, magnitudes keep their order, and NaN is above them all. */
    __m512i largest = (__m512i)_mm512_set1_ps(1e-30f);
    for (count i = 0; i < channels / LANES; i++) {
        __builtin_prefetch(x + i * LANES + VALUES_AHEAD);
        rotated[i] = rotate(_mm512_loadu_ps(x + i * LANES));
        largest = _mm512_max_epi32(largest, (__m512i)_mm512_abs_ps(rotated[i]));
    }
    float scale = _mm_cvtss_f32((__m128)_mm_cvtsi32_si128(_mm512_reduce_max_epi32(largest))) / 127, factor = 1 / scale;
    for (count i = 0; i < channels / LANES; i++) {
        __m512i rounded = _mm512_add_epi32(_mm512_cvtps_epi32(rotated[i] * factor), _mm512_set1_epi32(zero));
        _mm_storeu_si128((__m128i *)(integers + i * LANES), _mm512_cvtepi32_epi8(rounded));
    }
    return scale;
}

/* As in int8.c, and three times as fast. */
void quantise(const float *x, uint8_t *integers, float *scales, count rows, count channels, count zero) {
#pragma omp parallel for schedule(static)
    for (count row = 0; row < rows; row++)
        scales[row] = quantise_row(x + row * channels, integers + row * channels, channels, zero);
}

/* NaN for NaN. */
static inline __m512 power_of_two(__m512 x) {
    x = _mm512_min_ps(_mm512_set1_ps(126), _mm512_max_ps(_mm512_set1_ps(-126), x));
    __m512 whole = _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC), f = x - whole;
    return _mm512_scalef_ps(NEAR_ONE(f), whole);
}
