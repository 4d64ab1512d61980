/* `Int8Linear` with AMX. Each square of the product is rescaled and activated while it is in the first-level cache. */
#include "amx.h"
#include "int8_avx512.h"

#define SQUARE (2 * TILE)
#define DEPTH 64 /* input channels in a tile */
#define SPAN 256 /* outputs, whose weights stay in the second-level cache while all rows pass them */

/* Up to 32 rows of `x` times one panel of weights. Meanwhile it fetches the lines of `y` that the result will go to. */
static inline void multiply_square(const int8_t *upper, const int8_t *lower, const int8_t *panel, count inputs,
                                   int32_t sums[SQUARE][SQUARE], const float *y, count outputs) {
    START_SUMS;
    for (count k = 0, row = 0; k < inputs; k += DEPTH, panel += SQUARE * DEPTH) {
        _tile_loadd(4, upper + k, inputs);
        _tile_stream_loadd(6, panel, DEPTH);
        _tile_dpbssd(0, 4, 6);
        _tile_stream_loadd(7, panel + TILE * DEPTH, DEPTH);
        _tile_dpbssd(1, 4, 7);
        _tile_loadd(5, lower + k, inputs);
        _tile_dpbssd(2, 5, 6);
        _tile_dpbssd(3, 5, 7);
        for (count end = least(row + 4, SQUARE); row < end; row++) {
            __builtin_prefetch(y + row * outputs, 0, 2);
            __builtin_prefetch(y + row * outputs + LANES, 0, 2);
        }
    }
    STORE_SUMS(sums[0], sums[0] + TILE, sums[TILE], sums[TILE] + TILE, sizeof sums[0]);
}

/* `x` is [rows, inputs]. `weights` is [outputs / 32, inputs / 64, 2, 16, 16, 4]: each tile has 16 groups of four inputs
   for 16 outputs. It is padded with zeros, as are `scales` and `bias`. */
void multiply(const int8_t *x, const float *row_scales, const int8_t *weights, const float *scales, const float *bias,
              float *y, count rows, count inputs, count outputs, count with_gelu) {
#pragma omp parallel
    {
        count configured = 0;
#pragma omp for collapse(2) schedule(static) nowait
        for (count first = 0; first < outputs; first += SPAN)
            for (count row = 0; row < rows; row += SQUARE) {
                count height = least(rows - row, SQUARE);
                count skipped = height > TILE ? TILE : 0; /* with few rows, the lower tiles repeat the upper ones */
                if (height != configured) configure_tiles(least(height, TILE), height - skipped);
                configured = height;
                for (count column = first; column < least(first + SPAN, outputs); column += SQUARE) {
                    _Alignas(64) int32_t sums[SQUARE][SQUARE];
                    float *corner = y + row * outputs + column;
                    multiply_square(x + row * inputs, x + (row + skipped) * inputs, weights + column * inputs, inputs,
                                    sums, corner, outputs);
                    for (count r = 0; r < height; r++)
                        for (count i = 0; i < SQUARE; i += LANES) {
                            __m512 value = _mm512_cvtepi32_ps(_mm512_load_si512(sums[r] + i)) * row_scales[row + r];
                            value = value * _mm512_loadu_ps(scales + column + i) + _mm512_loadu_ps(bias + column + i);
                            if (with_gelu) value = GELU(value);
                            _mm512_mask_storeu_ps(corner + r * outputs + i, first_lanes(outputs - column - i), value);
                        }
                }
            }
        _tile_release();
    }
}
