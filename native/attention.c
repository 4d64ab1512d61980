/* Attention without a mask for heads of 64 channels, with a float32 softmax. The products are in bfloat16: AVX-512's
   or, with -DAMX, those of AMX. The scores of a few queries at a time stay in the cache. */
#include <stdlib.h>

#ifdef AMX
#include "amx.h"
#define ROWS TILE
#endif
#include "avx512.h"

#define SIZE 64 /* of a head */
#define PAIRS (SIZE / 2)
#define AHEAD 8 /* tokens */

typedef uint32_t pair; /* two bfloat16 */

/* The 32 values of `low` and then `high`, as 16 pairs. */
static inline __m512i to_pairs(__m512 low, __m512 high) { return (__m512i)_mm512_cvtne2ps_pbh(high, low); }

static inline __m512i rounded(__m512 values) { return _mm512_cvtepu16_epi32((__m256i)_mm512_cvtneps_pbh(values)); }

/* One head's tokens lie too far apart for the processor to see them coming. */
static inline void prefetch(const float *head) { EACH_VECTOR __builtin_prefetch(head + v * LANES); }

static inline void head_to_pairs(const float *head, float scale, pair *pairs) {
    for (int i = 0; i < SIZE; i += 2 * LANES) {
        __m512 low = _mm512_loadu_ps(head + i), high = _mm512_loadu_ps(head + i + LANES);
        _mm512_storeu_si512(pairs + i / 2, to_pairs(low * scale, high * scale));
    }
}

/* [ROWS, depth] times [depth, 64], into rows that lie `stride` apart in `a` and `out_stride` apart in `out`. */
#ifdef AMX
static inline void multiply_tile(const pair *a, count stride, const pair *b, count depth, float *out, count out_stride) {
    START_SUMS;
    for (count k = 0; k < depth; k += TILE, b += TILE * COLUMNS) {
        _tile_loadd(4, a + k, stride * sizeof(pair));
        _tile_loadd(5, b, COLUMNS * sizeof(pair));
        _tile_dpbf16ps(0, 4, 5);
        _tile_loadd(6, b + TILE, COLUMNS * sizeof(pair));
        _tile_dpbf16ps(1, 4, 6);
        _tile_loadd(7, b + 2 * TILE, COLUMNS * sizeof(pair));
        _tile_dpbf16ps(2, 4, 7);
        _tile_loadd(5, b + 3 * TILE, COLUMNS * sizeof(pair));
        _tile_dpbf16ps(3, 4, 5);
    }
    STORE_SUMS(out, out + TILE, out + 2 * TILE, out + 3 * TILE, out_stride * sizeof(float));
}
#else
__attribute__((noinline)) static void multiply_tile(const pair *a, count stride, const pair *b, count depth, float *out,
                                                    count out_stride) {
    __m512 sums[ROWS][VECTORS];
    EACH_ROW EACH_VECTOR sums[r][v] = _mm512_setzero_ps();
    for (count k = 0; k < depth; k++) {
        __m512i columns[VECTORS];
        EACH_VECTOR columns[v] = _mm512_loadu_si512(b + k * COLUMNS + v * LANES);
        EACH_ROW {
            __m512i two = _mm512_set1_epi32(a[r * stride + k]);
            /* With the intrinsic, GCC 12 copies every sum to another register and back. */
            EACH_VECTOR __asm__("vdpbf16ps %2, %1, %0" : "+v"(sums[r][v]) : "v"(two), "v"(columns[v]));
        }
    }
    EACH_ROW EACH_VECTOR _mm512_storeu_ps(out + r * out_stride + v * LANES, sums[r][v]);
}
#endif

/* Into [padded / 64, 32, 64]. */
static void pack_keys(const float *keys, count stride, count tokens, count padded, pair *packed) {
    for (count token = 0; token < padded; token++) {
        pair pairs[PAIRS] = {0};
        prefetch(keys + (token + AHEAD) * stride);
        if (token < tokens) head_to_pairs(keys + token * stride, 1, pairs);
        pair *panel = packed + token / COLUMNS * COLUMNS * PAIRS;
        for (int k = 0; k < PAIRS; k++) panel[k * COLUMNS + token % COLUMNS] = pairs[k];
    }
}

/* Into [padded / 2, 64], where a pair holds one channel of two tokens. */
static void pack_values(const float *values, count stride, count tokens, count padded, pair *packed) {
    for (count token = 0; token < padded; token += 2) EACH_VECTOR {
        const float *first = values + token * stride + v * LANES;
        __builtin_prefetch(first + AHEAD * stride);
        __builtin_prefetch(first + (AHEAD + 1) * stride);
        __m512 even = token < tokens ? _mm512_loadu_ps(first) : _mm512_setzero_ps();
        __m512 odd = token + 1 < tokens ? _mm512_loadu_ps(first + stride) : _mm512_setzero_ps();
        __m512i both = rounded(even) | _mm512_slli_epi32(rounded(odd), 16);
        _mm512_storeu_si512(packed + token / 2 * SIZE + v * LANES, both);
    }
}

/* 2^x within 1e-4, which is finer than bfloat16, for x from -infinity to 0. */
static inline __m512 rough_power_of_two(__m512 x) {
    __m512 f = _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
    return _mm512_scalef_ps(0.99992522f + f * (0.69583354f + f * (0.22606716f + f * 0.07802452f)), x);
}

/* Writes 2^(score - the largest score), and returns their sum. */
static inline float exponentiate(float *scores, count tokens, count padded, pair *weights) {
    for (count i = tokens; i < padded; i++) scores[i] = -__builtin_inff();
    __m512 largest[VECTORS], total = _mm512_setzero_ps();
    EACH_VECTOR largest[v] = _mm512_loadu_ps(scores + v * LANES);
    for (count i = COLUMNS; i < padded; i += COLUMNS)
        EACH_VECTOR largest[v] = _mm512_max_ps(largest[v], _mm512_loadu_ps(scores + i + v * LANES));
    EACH_VECTOR largest[0] = _mm512_max_ps(largest[0], largest[v]);
    float top = _mm512_reduce_max_ps(largest[0]);
    for (count i = 0; i < tokens; i += 2 * LANES) {
        __m512 low = rough_power_of_two(_mm512_loadu_ps(scores + i) - top);
        __m512 high = rough_power_of_two(_mm512_loadu_ps(scores + i + LANES) - top);
        total += low + high;
        _mm512_storeu_si512(weights + i / 2, to_pairs(low, high));
    }
    return _mm512_reduce_add_ps(total);
}

/* All four arrays are [images, tokens, heads, 64]. Returns nonzero if memory ran out. */
count attend(const float *queries, const float *keys, const float *values, float *out, count images, count tokens,
             count heads, float scale) {
    count padded = (tokens + COLUMNS - 1) / COLUMNS * COLUMNS, stride = heads * SIZE, failed = 0;
    count width = padded + 2 * LANES; /* rows that lie a power of two apart would compete for the same cache sets */
#pragma omp parallel for schedule(static) reduction(| : failed)
    for (count item = 0; item < images * heads; item++) {
        pair *packed_keys = aligned_alloc(64, (2 * padded * PAIRS + 2 * ROWS * width) * sizeof(pair));
        if (!packed_keys) {
            failed = 1;
            continue;
        }
        pair *packed_values = packed_keys + padded * PAIRS, *weights = packed_values + padded * PAIRS;
        float *scores = (float *)(weights + ROWS * width);
        count start = item / heads * tokens * stride + item % heads * SIZE;
        pack_keys(keys + start, stride, tokens, padded, packed_keys);
        pack_values(values + start, stride, tokens, padded, packed_values);
#ifdef AMX
        configure_tiles(TILE, TILE);
#endif
        for (count row = 0; row < tokens; row += ROWS) {
            _Alignas(64) pair tile[ROWS * PAIRS];
            _Alignas(64) float attended[ROWS * SIZE], totals[ROWS];
            EACH_ROW {
                head_to_pairs(queries + start + least(row + r, tokens - 1) * stride, scale * 1.442695f, tile + r * PAIRS);
                prefetch(queries + start + (row + ROWS + r) * stride);
                prefetch(out + start + (row + r) * stride);
            }
            for (count key = 0; key < padded; key += COLUMNS)
                multiply_tile(tile, PAIRS, packed_keys + key * PAIRS, PAIRS, scores + key, width);
            for (int r = 0; r < ROWS; r++)
                totals[r] = exponentiate(scores + r * width, tokens, padded, weights + r * width / 2);
            multiply_tile(weights, width / 2, packed_values, (tokens + 1) / 2, attended, SIZE);
            EACH_ROW if (row + r < tokens) EACH_VECTOR {
                __m512 sum = _mm512_loadu_ps(attended + r * SIZE + v * LANES);
                _mm512_storeu_ps(out + start + (row + r) * stride + v * LANES, sum * (1 / totals[r]));
            }
        }
#ifdef AMX
        _tile_release();
#endif
        free(packed_keys);
    }
    return failed;
}
