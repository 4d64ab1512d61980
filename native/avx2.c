/* `Int8Linear` with AVX2 alone. Libraries widen each pair of products to 32 bits, which takes a second multiplication.
   This adds a group of 16 products in 16 bits, and widens once.

   A row is cut into STEPS equal parts, and a group is the pair of neighbours at one place in every part. The norms of
   the groups are limited so that, by the Cauchy-Schwarz inequality, no sum overflows. */
#define ROWS 4
#define VECTORS 2
#define LANES 8
#include "rounding.h"
#include "tiles.h"

#define STEPS 8
#define INPUT_NORM 202 /* the weights' is 158. Rounding adds at most 2 to each, and 204 * 160 < 2^15 */

/* The largest norm of a group, in units of `scale`. */
static inline float largest_norm(const float *row, float scale, count channels) {
    count part = channels / STEPS;
    float squares[part], factor = 1 / scale, largest = 0;
    SIMD for (count i = 0; i < part; i++) {
        float sum = 0;
        UNROLL for (int step = 0; step < STEPS; step++) {
            float value = row[step * part + i] * factor;
            sum += value * value;
        }
        squares[i] = sum;
    }
#pragma omp simd reduction(max : largest)
    for (count i = 0; i < part / 2; i++) {
        float sum = squares[2 * i] + squares[2 * i + 1];
        largest = sum > largest ? sum : largest;
    }
    return __builtin_sqrtf(largest);
}

/* As in int8.c, with a larger scale for a row that needs it to keep within INPUT_NORM. */
void quantise(const float *x, uint8_t *integers, float *scales, count rows, count channels, count zero) {
    PARALLEL for (count row = 0; row < rows; row++) {
        float rotated[channels], scale = rotate_row(x + row * channels, rotated, channels);
        float excess = largest_norm(rotated, scale, channels) / INPUT_NORM;
        scales[row] = excess > 1 ? scale * excess : scale;
        round_row(rotated, scales[row], integers + row * channels, channels, zero);
    }
}

/* NaN for NaN. */
static inline __m256 power_of_two(__m256 x) {
    x = _mm256_min_ps(_mm256_set1_ps(126), _mm256_max_ps(_mm256_set1_ps(-126), x));
    __m256 whole = _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC), f = x - whole;
    return NEAR_ONE(f) * (__m256)_mm256_slli_epi32(_mm256_cvtps_epi32(whole + 127.0f), 23);
}

/* A place is four channels of each part, and so two groups. Their sums may wrap around, but end within 16 bits. */
static inline void add_up(const int32_t *fours[ROWS], const __m256i_u *panel, count places, __m256i sums[][VECTORS]) {
    EACH_ROW EACH_VECTOR sums[r][v] = _mm256_setzero_si256();
    for (count place = 0; place < places; place++, panel += (1 + STEPS) * VECTORS) {
        __m256i groups[ROWS][VECTORS], ones = _mm256_set1_epi16(1);
        EACH_ROW EACH_VECTOR groups[r][v] = panel[v];
        UNROLL for (count step = 0, k = place; step < STEPS; step++, k += places) {
            /* Left to itself, GCC 12 keeps an address for each step and reorders the sums, and runs out of registers. */
            __asm__("" : "+r"(k));
            EACH_ROW EACH_VECTOR {
                __m256i pairs = _mm256_maddubs_epi16(_mm256_set1_epi32(fours[r][k]), panel[(1 + step) * VECTORS + v]);
                __asm__ volatile("vpaddw %1, %0, %0" : "+x"(groups[r][v]) : "x"(pairs));
            }
        }
        EACH_ROW EACH_VECTOR sums[r][v] = _mm256_add_epi32(sums[r][v], _mm256_madd_epi16(groups[r][v], ones));
    }
}

/* `x` is [rows, inputs], each an int8 plus 128. `weights` is [outputs / 16, places, 1 + STEPS, 16, 4], padded with
   zeros, as are `scales` and `bias`. Before a place's steps stand its offsets: -128 times each group's sum, in 16 bits. */
void multiply(const uint8_t *x, const float *row_scales, const int32_t *weights, const float *scales, const float *bias,
              float *y, count rows, count inputs, count outputs, count with_gelu) {
    count places = inputs / STEPS / 4;
#pragma omp parallel for collapse(2) schedule(static)
    for (count block = 0; block < count_blocks(rows); block++)
        for (count column = 0; column < outputs; column += COLUMNS)
            for (count row = first_row(block, rows), end = first_row(block + 1, rows); row < end; row += ROWS) {
                const int32_t *fours[ROWS];
                __m256i sums[ROWS][VECTORS];
                EACH_ROW fours[r] = (const int32_t *)(x + least(row + r, rows - 1) * inputs);
                add_up(fours, (const __m256i_u *)(weights + column * places * (1 + STEPS)), places, sums);
                EACH_ROW if (row + r < rows) EACH_VECTOR {
                    count at = column + v * LANES;
                    __m256 value = _mm256_cvtepi32_ps(sums[r][v]) * row_scales[row + r];
                    value = value * _mm256_loadu_ps(scales + at) + _mm256_loadu_ps(bias + at);
                    if (with_gelu) value = GELU(value);
                    float *out = y + (row + r) * outputs + at;
                    if (at + LANES <= outputs) _mm256_storeu_ps(out, value);
                    else for (count i = 0; i < outputs - at; i++) out[i] = value[i];
                }
            }
}
