/* Matrix products in float32 for AVX2, on weights that are packed once and used at every time step.
 *
 * MKL packs them again for each product, and oneDNN's packed product is slower on AMD processors.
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

/* One panel of y = start + x panel, for any number of rows. */
static void tiles(count rows, const float *x, count x_step, const float *panel, count inputs, const float *start,
                  count start_step, float *y, count y_step) {
#define TILES_OF(many) \
    for (; row + many <= rows; row += many) \
        tile(many, x + row * x_step, x_step, panel, inputs, start + row * start_step, start_step, y + row * y_step, y_step);
    count row = 0;
    TILES_OF(ROWS) TILES_OF(4) TILES_OF(2) TILES_OF(1)
}

/* y = x weight' + bias. `panels` and `bias` are filled up to a multiple of PANEL outputs, and y is not. */
void product(const float *x, const float *panels, const float *bias, float *y, count rows, count inputs, count outputs) {
    count whole = outputs - outputs % PANEL;
    for (count top = 0; top < rows; top += BLOCK_ROWS) {
        count some_rows = least(BLOCK_ROWS, rows - top);
        float last_panel[BLOCK_ROWS][PANEL];
        for (count from = 0; from < inputs; from += BLOCK_INPUTS)
            PARALLEL for (count first = 0; first < outputs; first += PANEL) {
                float *sums = first < whole ? y + top * outputs + first : last_panel[0];
                count step = first < whole ? outputs : PANEL;
                tiles(some_rows, x + top * inputs + from, inputs, panels + first * inputs + from * PANEL,
                      least(BLOCK_INPUTS, inputs - from), from ? sums : bias + first, from ? step : 0, sums, step);
            }
        for (count row = 0; row < some_rows; row++)
            memcpy(y + (top + row) * outputs + whole, last_panel[row], (outputs - whole) * sizeof(float));
    }
}
