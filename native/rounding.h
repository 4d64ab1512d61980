/* The steps that turn one row of floats into bytes, for any processor. */
#include <stdint.h>
#include <string.h>

#define PARALLEL _Pragma("omp parallel for schedule(static)")
#define SIMD _Pragma("omp simd")
#define MIXED 16 /* channels that the rotation mixes; a row's must be a multiple of it */

typedef int64_t count;
typedef float lanes __attribute__((vector_size(32), aligned(4)));

/* Times the Hadamard matrix of order 8, without its scale. */
static inline lanes butterflies(lanes x) {
    x = x * (lanes){1, -1, 1, -1, 1, -1, 1, -1} + (lanes){x[1], x[0], x[3], x[2], x[5], x[4], x[7], x[6]};
    x = x * (lanes){1, 1, -1, -1, 1, 1, -1, -1} + (lanes){x[2], x[3], x[0], x[1], x[6], x[7], x[4], x[5]};
    return x * (lanes){1, 1, 1, 1, -1, -1, -1, -1} + (lanes){x[4], x[5], x[6], x[7], x[0], x[1], x[2], x[3]};
}

/* Returns the scale at which the largest rotated value is 127, or NaN for a row with NaN. */
static inline float rotate_row(const float *x, float *rotated, count channels) {
    float largest = 1e-30f, total = 0;
    for (count first = 0; first < channels; first += MIXED) {
        const lanes *halves = (const lanes *)(x + first);
        lanes low = butterflies(halves[0]), high = butterflies(halves[1]);
        lanes sums[2] = {(low + high) * 0.25f, (low - high) * 0.25f};
        memcpy(rotated + first, sums, sizeof sums);
    }
#pragma omp simd reduction(max : largest) reduction(+ : total)
    for (count i = 0; i < channels; i++) {
        float size = __builtin_fabsf(rotated[i]);
        largest = size > largest ? size : largest;
        total += size;
    }
    return total == total ? largest / 127 : total;
}

static inline void round_row(const float *rotated, float scale, uint8_t *integers, count channels, count zero) {
    float factor = 1 / scale;
    SIMD for (count i = 0; i < channels; i++) integers[i] = (int32_t)__builtin_rintf(rotated[i] * factor) + (int32_t)zero;
}
