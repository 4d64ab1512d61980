/* What `Int8Linear` does before and after its product, in one pass over memory each. */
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

/* Rotates each row, and rounds it to integers within 127 of `zero`, times a scale. A row with NaN gets NaN for that. */
void quantise(const float *x, uint8_t *integers, float *scales, count rows, count channels, count zero) {
    PARALLEL for (count row = 0; row < rows; row++) {
        float rotated[channels], largest = 1e-30f, total = 0;
        for (count first = 0; first < channels; first += MIXED) {
            const lanes *halves = (const lanes *)(x + row * channels + first);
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
        scales[row] = total == total ? largest / 127 : total;
        float factor = 1 / scales[row];
        uint8_t *out = integers + row * channels;
        SIMD for (count i = 0; i < channels; i++) out[i] = (int32_t)__builtin_rintf(rotated[i] * factor) + (int32_t)zero;
    }
}

void rescale(float *y, const float *row_scales, const float *scales, const float *bias, count rows, count channels) {
    PARALLEL for (count row = 0; row < rows; row++) {
        float scale = row_scales[row], *values = y + row * channels;
        SIMD for (count i = 0; i < channels; i++) values[i] = values[i] * scale * scales[i] + bias[i];
    }
}
