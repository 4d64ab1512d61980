/* CPU kernels for attention and the loss, which PyTorch would run as many passes over memory.
 *
 * kernels.py compiles this file once for float32 and once, with -DBF16, for bfloat16. Arithmetic is float32 in both.
 * One thread owns each output, so the results do not depend on the number of threads.
 */
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))
#define PARALLEL _Pragma("omp parallel for schedule(static)")
#define PARALLEL_IMAGES _Pragma("omp parallel for schedule(dynamic)")
#define SIMD _Pragma("omp simd")

typedef int64_t count;
typedef union { float number; uint32_t bits; } word;

#ifdef BF16
typedef uint16_t real;
INLINE float load(real x) { return (word){.bits = (uint32_t)x << 16}.number; }
INLINE real store(float x) {
    uint32_t bits = (word){.number = x}.bits;
    return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
#else
typedef float real;
INLINE float load(real x) { return x; }
INLINE real store(float x) { return x; }
#endif

INLINE float clamp(float x, float limit) { return x < -limit ? -limit : x > limit ? limit : x; }

/* e^x = 2^n e^r with |r| <= ln(2)/2, and e^r by its series. Unlike expf, this vectorises. NaN stays NaN. */
INLINE float exponential(float x) {
    x = clamp(x, 80.f);
    word rounded = {.number = x * 1.44269504f + 12582912.f};
    float n = rounded.number - 12582912.f;
    float r = x - n * 0.693359375f + n * 2.12194440e-4f;
    float series = 1 + r * (1 + r * (1 / 2.f + r * (1 / 6.f + r * (1 / 24.f + r * (1 / 120.f + r * (1 / 720.f))))));
    return series * (word){.bits = (rounded.bits + 127) << 23}.number;
}

/* out = e^2x with x clamped to `limit`. Returns how many values were beyond it. */
count doubled_exponentials(const real *x, float *out, count size, float limit) {
    count beyond = 0;
#pragma omp parallel for simd schedule(static) reduction(+ : beyond)
    for (count i = 0; i < size; i++) {
        float value = load(x[i]), kept = clamp(value, limit);
        beyond += value != kept;
        out[i] = exponential(2 * kept);
    }
    return beyond;
}

/* The additive kernels go image by image, so that its keys are read once for all of its rows. */
#define ROWS_OF(image) \
    count own_rows[rows + 1], own_count = 0; \
    for (count row = 0; row < rows; row++) \
        if (owner[row] == image) own_rows[own_count++] = row; \
    if (!own_count) continue

/* Sums over the width in several independent lanes: a single running sum would wait on each addition. */
enum { LANES = 64 };
#define SUM(total, term) \
    float total = 0; \
    { \
        float lanes[LANES] = {0}; \
        count start = 0; \
        for (; start + LANES <= width; start += LANES) \
            _Pragma("GCC unroll 4") for (count part = 0; part < LANES; part += 16) \
                SIMD for (count lane = part; lane < part + 16; lane++) { \
                    count d = start + lane; \
                    lanes[lane] += term; \
                } \
        SIMD for (count lane = 0; lane < 16; lane++) \
            lanes[lane] += lanes[lane + 16] + lanes[lane + 32] + lanes[lane + 48]; \
        SIMD for (count lane = 0; lane < 8; lane++) lanes[lane] += lanes[lane + 8]; \
        total = (lanes[0] + lanes[4]) + (lanes[1] + lanes[5]) + ((lanes[2] + lanes[6]) + (lanes[3] + lanes[7])); \
        for (count d = start; d < width; d++) total += term; \
    }

/* tanh(k + q) = 1 - 2 / (1 + e^2k e^2q). Keys and queries come as those exponentials or, if too large for that, `raw`. */
#define FACTORED (1 + k[d] * q[d])
#define RAW (1 + exponential(2 * (k[d] + q[d])))

/* scores[row, slot] = sum over d of w[d] tanh(k + q). */
void scores_forward(const float *keys, const float *queries, const float *w, const count *owner, float *scores,
                    count raw, count images, count slots, count width, count rows) {
    SUM(whole, w[d]);
    PARALLEL_IMAGES for (count image = 0; image < images; image++) {
        ROWS_OF(image);
        for (count slot = 0; slot < slots; slot++) {
            const float *k = keys + (image * slots + slot) * width;
            for (count i = 0; i < own_count; i++) {
                const float *q = queries + own_rows[i] * width;
                if (raw) {
                    SUM(total, w[d] / RAW);
                    scores[own_rows[i] * slots + slot] = whole - 2 * total;
                } else {
                    SUM(total, w[d] / FACTORED);
                    scores[own_rows[i] * slots + slot] = whole - 2 * total;
                }
            }
        }
    }
}

#define ADD_SLOPES(denominator) \
    SIMD for (count d = 0; d < width; d++) { \
        float t = 1 - 2 / denominator, grad = g * (1 - t * t); \
        dk[d] += grad; \
        dq[d] += grad; \
        dw[d] += g * t; \
    }

/* Adds to the three gradients. Those of keys and queries still lack the factor w, and w's is one for each image. */
void scores_backward(const float *keys, const float *queries, const count *owner, const float *d_scores,
                     float *d_keys, float *d_queries, float *d_w,
                     count raw, count images, count slots, count width, count rows) {
    PARALLEL_IMAGES for (count image = 0; image < images; image++) {
        ROWS_OF(image);
        float *dw = d_w + image * width;
        for (count slot = 0; slot < slots; slot++) {
            const float *k = keys + (image * slots + slot) * width;
            float *dk = d_keys + (image * slots + slot) * width;
            for (count i = 0; i < own_count; i++) {
                const float *q = queries + own_rows[i] * width;
                float *dq = d_queries + own_rows[i] * width, g = d_scores[own_rows[i] * slots + slot];
                if (raw) { ADD_SLOPES(RAW) } else { ADD_SLOPES(FACTORED) }
            }
        }
    }
}

/* The two functions below keep a whole head in registers. */
enum { HEAD = 64, PARTS = HEAD / 8 };
typedef float eight __attribute__((vector_size(32), aligned(4), may_alias));
typedef float four __attribute__((vector_size(16)));

INLINE void dot_each(const eight *query, const eight *keys, float *scores, count slots) {
    for (count slot = 0; slot < slots; slot++) {
        eight sums = query[0] * keys[slot * PARTS];
        for (count part = 1; part < PARTS; part++) sums += query[part] * keys[slot * PARTS + part];
        four half = (four){sums[0], sums[1], sums[2], sums[3]} + (four){sums[4], sums[5], sums[6], sums[7]};
        scores[slot] = (half[0] + half[2]) + (half[1] + half[3]);
    }
}

INLINE void add_weighted(const float *weights, const eight *values, eight *sums, count slots) {
    for (count slot = 0; slot < slots; slot++)
        for (count part = 0; part < PARTS; part++) sums[part] += weights[slot] * values[slot * PARTS + part];
}

INLINE void softmax(float *x, count size) {
    float top = x[0], total = 0;
#pragma omp simd reduction(max : top)
    for (count i = 0; i < size; i++) top = x[i] > top ? x[i] : top;
#pragma omp simd reduction(+ : total)
    for (count i = 0; i < size; i++) total += x[i] = exponential(clamp(x[i] - top, 50.f));
    SIMD for (count i = 0; i < size; i++) x[i] /= total;
}

/* Each row's newest token attends to the first `lengths[row]` of its image's slots, and to the row's own tokens.
 * `weights` gets those on the image's slots, and must start as zeros. */
void attend_in_step(const eight *queries, const eight *own_keys, const eight *own_values, const eight *prefix_keys,
                    const eight *prefix_values, const count *lengths, const count *owner, eight *attended,
                    float *weights, count rows, count heads, count key_heads, count written, count slots) {
    PARALLEL for (count i = 0; i < rows * heads; i++) {
        count row = i / heads, key_head = i % heads / (heads / key_heads), length = lengths[row];
        count own = (row * key_heads + key_head) * written * PARTS;
        count prefix = (owner[row] * key_heads + key_head) * slots * PARTS;
        float scores[length + written];
        dot_each(queries + i * PARTS, prefix_keys + prefix, scores, length);
        dot_each(queries + i * PARTS, own_keys + own, scores + length, written);
        softmax(scores, length + written);
        eight sums[PARTS] = {0};
        add_weighted(scores, prefix_values + prefix, sums, length);
        add_weighted(scores + length, own_values + own, sums, written);
        for (count part = 0; part < PARTS; part++) attended[i * PARTS + part] = sums[part];
        for (count slot = 0; slot < length; slot++) weights[i * slots + slot] = scores[slot];
    }
}

/* Each row's weighted cross-entropy with smoothing, and its gradient. */
void cross_entropy(const real *logits, const count *targets, const float *weights, float *losses, real *gradient,
                   count rows, count width, float smoothing) {
    PARALLEL for (count row = 0; row < rows; row++) {
        const real *x = logits + row * width;
        real *g = gradient + row * width;
        float e[width], top = load(x[0]), weight = weights[row];
#pragma omp simd reduction(max : top)
        for (count d = 0; d < width; d++) top = load(x[d]) > top ? load(x[d]) : top;
        /* The floor keeps the gradient clear of denormal numbers, which are slow. */
        SIMD for (count d = 0; d < width; d++) e[d] = exponential(clamp(load(x[d]) - top, 50.f));
        SUM(total, e[d]);
        SUM(all, load(x[d]));
        count target = targets[row];
        /* A word that is ruled out makes `all` infinite, and zero times that is NaN. */
        float expected = (1 - smoothing) * load(x[target]) + (smoothing ? smoothing * all / width : 0);
        losses[row] = weight * (__builtin_logf(total) + top - expected);
        float scale = weight / total, shift = weight * smoothing / width;
        SIMD for (count d = 0; d < width; d++) g[d] = store(e[d] * scale - shift);
        g[target] = store(e[target] * scale - shift - weight * (1 - smoothing));
    }
}
