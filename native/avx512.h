/* What the AVX-512 kernels share. A tile, 6 rows by 64 columns, takes 24 registers. */
#pragma once
#ifndef ROWS
#define ROWS 6
#endif
#define VECTORS 4
#define LANES 16
#include "tiles.h"

/* The lanes that hold the first `n` values; `n` may be negative. */
static inline __mmask16 first_lanes(count n) { return n >= LANES ? 0xFFFF : n <= 0 ? 0 : (1 << n) - 1; }
