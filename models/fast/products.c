/* Matrix products in float32 for AVX2, on weights that are packed once and used at every time step.
 *
 * The libraries pack them again for each product, which for a step's few rows costs a third of its time.
 * A row's result depends neither on the other rows nor on the number of threads.
 */
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define PARALLEL _Pragma("omp parallel for schedule(static)")
#define PANEL 16 /* outputs; with ROWS, the sums fill twelve of the sixteen registers */
#define ROWS 6
#define BLOCK_ROWS 192 /* by BLOCK_INPUTS: the part of x that stays in the cache */
#define BLOCK_INPUTS 512

typedef int64_t count;
typedef float lanes __attribute__((vector_size(32), aligned(4)));

INLINE count least(count a, count b) { return a < b ? a : b; }

/* From [outputs, inputs] to [outputs / PANEL, inputs, PANEL]. */
void pack(const float *weight, float *panels, count outputs, count inputs) {
    PARALLEL for (count first = 0; first < outputs; first += PANEL)
        for (count from = 0; from < inputs; from += 128)
            for (count j = 0; j < least(PANEL, outputs - first); j++)
                for (count i = from; i < least(from + 128, inputs); i++)
                    panels[first * inputs + i * PANEL + j] = weight[(first + j) * inputs + i];
}

/* The same from [inputs, outputs]. */
void pack_transposed(const float *weight, float *panels, count outputs, count inputs) {
    PARALLEL for (count from = 0; from < inputs; from += 8)
        for (count first = 0; first < outputs; first += PANEL)
            for (count i = from; i < least(from + 8, inputs); i++) {
                const float *values = weight + i * outputs + first;
                if (first + PANEL <= outputs) memcpy(panels + first * inputs + i * PANEL, values, PANEL * sizeof(float));
                else memcpy(panels + first * inputs + i * PANEL, values, (outputs - first) * sizeof(float));
            }
}

/* `rows` by PANEL of y = start + x panel. Rows of x, start and y lie their `step` apart. */
INLINE void tile(const int rows, const float *x, count x_step, const float *panel, count inputs, const float *start,
                 count start_step, float *y, count y_step) {
    lanes sums[ROWS][2];
    for (int r = 0; r < rows; r++)
        for (int half = 0; half < 2; half++) sums[r][half] = ((const lanes *)(start + r * start_step))[half];
#pragma GCC unroll 4
    for (count i = 0; i < inputs; i++) {
        lanes left = *(const lanes *)(panel + i * PANEL), right = *(const lanes *)(panel + i * PANEL + 8);
        for (int r = 0; r < rows; r++) {
            float value = x[r * x_step + i];
            sums[r][0] += value * left;
            sums[r][1] += value * right;
        }
    }
    for (int r = 0; r < rows; r++)
        for (int half = 0; half < 2; half++) ((lanes *)(y + r * y_step))[half] = sums[r][half];
}

/* y = x weight' + bias. `outputs` is a multiple of PANEL. */
void product(const float *x, const float *panels, const float *bias, float *y, count rows, count inputs, count outputs) {
    for (count top = 0; top < rows; top += BLOCK_ROWS)
        for (count from = 0; from < inputs; from += BLOCK_INPUTS) {
            count bottom = least(top + BLOCK_ROWS, rows), some = least(BLOCK_INPUTS, inputs - from);
            PARALLEL for (count first = 0; first < outputs; first += PANEL) {
                const float *panel = panels + first * inputs + from * PANEL;
#define TILES_OF(many) \
    for (; row + many <= bottom; row += many) { \
        float *sums = y + row * outputs + first; \
        tile(many, x + row * inputs + from, inputs, panel, some, from ? sums : bias + first, from ? outputs : 0, sums, \
             outputs); \
    }
                count row = top;
                TILES_OF(ROWS) TILES_OF(4) TILES_OF(2) TILES_OF(1)
            }
        }
}
