/* What the kernels of matrix products share. A tile of the result, ROWS by VECTORS, stays in registers. */
#include <immintrin.h>
#include <stdint.h>

#define COLUMNS (VECTORS * LANES)
#define UNROLL _Pragma("GCC unroll 8")
#define EACH_ROW UNROLL for (int r = 0; r < ROWS; r++)
#define EACH_VECTOR UNROLL for (int v = 0; v < VECTORS; v++)
#define BLOCK 96 /* rows at most, which stay in the cache while all weights pass them */

/* 2^f within 4e-6, for f within 0.5 of zero. */
#define NEAR_ONE(f) (1.0f + f * (0.69312420f + f * (0.24022236f + f * (0.05590642f + f * 0.00967077f))))
/* The tanh form: x * sigmoid(2u), where u = sqrt(2 / pi) * (x + 0.044715 x^3). */
#define GELU(x) (x / (1.0f + power_of_two(x * (-2.3022082f - 0.10294324f * x * x))))

typedef int64_t count;

static inline count least(count a, count b) { return a < b ? a : b; }

static inline count count_blocks(count rows) { return (rows + BLOCK - 1) / BLOCK; }

/* Blocks are of equal size to within a tile, so that threads get equal shares. */
static inline count first_row(count block, count rows) {
    return block * ((rows + ROWS - 1) / ROWS) / count_blocks(rows) * ROWS;
}
