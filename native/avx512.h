/* What the AVX-512 kernels share. A tile of a product, 6 rows by 64 columns, stays in 24 registers. */
#include <immintrin.h>
#include <stdint.h>

#define UNROLL _Pragma("GCC unroll 8")
#define ROWS 6
#define COLUMNS 64
#define LANES 16
#define VECTORS (COLUMNS / LANES)
#define EACH_ROW UNROLL for (int r = 0; r < ROWS; r++)
#define EACH_VECTOR UNROLL for (int v = 0; v < VECTORS; v++)

typedef int64_t count;

static inline count least(count a, count b) { return a < b ? a : b; }

/* The lanes that hold the first `n` values; `n` may be negative. */
static inline __mmask16 first_lanes(count n) { return n >= LANES ? 0xFFFF : n <= 0 ? 0 : (1 << n) - 1; }
