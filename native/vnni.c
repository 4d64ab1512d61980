/* `Int8Linear` with AVX-512 VNNI. Each tile of the product is rescaled and activated before it leaves the registers. */
#include "int8_avx512.h"

enum { PLAIN, THROUGH_GELU, ADD_TO_Y }; /* what becomes of the result */

/* `x` is [rows, inputs], each an int8 plus 128. `weights` is [outputs / 64, inputs / 4, 64, 4], padded with zeros, as
   are `offsets` (-128 times the sum of an output's weights), `scales` and `bias`. */
void multiply(const uint8_t *x, const float *row_scales, const int8_t *weights, const int32_t *offsets,
              const float *scales, const float *bias, float *y, count rows, count inputs, count outputs,
              count finish) {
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
                    EACH_VECTOR __builtin_prefetch(y + (row + r) * outputs + column + v * LANES, 1);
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
                    float *place = y + (row + r) * outputs + at;
                    if (finish == THROUGH_GELU) value = GELU(value);
                    if (finish == ADD_TO_Y) value += _mm512_maskz_loadu_ps(first_lanes(outputs - at), place);
                    _mm512_mask_storeu_ps(place, first_lanes(outputs - at), value);
                }
            }
}
