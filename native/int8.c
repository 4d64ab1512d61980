/* What `Int8Linear` does before and after a library's product, in one pass over memory each. */
#include "rounding.h"

/* Rotates each row, and rounds it to integers within 127 of `zero`, times a scale. A row with NaN gets NaN for that. */
void quantise(const float *x, uint8_t *integers, float *scales, count rows, count channels, count zero) {
    PARALLEL for (count row = 0; row < rows; row++) {
        float rotated[channels];
        scales[row] = rotate_row(x + row * channels, rotated, channels);
        round_row(rotated, scales[row], integers + row * channels, channels, zero);
    }
}

void rescale(float *y, const float *row_scales, const float *scales, const float *bias, count rows, count channels) {
    PARALLEL for (count row = 0; row < rows; row++) {
        float scale = row_scales[row], *values = y + row * channels;
        SIMD for (count i = 0; i < channels; i++) values[i] = values[i] * scale * scales[i] + bias[i];
    }
}
