/* All layers of SigLIP's encoder in one call, with AVX-512 VNNI and bfloat16. Layer norms and residual sums take no pass
   over memory of their own, and threads work on different images. */
#include <omp.h>

#include "attention.c"
#include "vnni.c"

#define ZERO 128 /* is added to each int8 */

/* encoder.py lists the addresses in this order. */
typedef struct {
    const float *weight, *bias;
} Norm;
typedef struct {
    const int8_t *weights;
    const int32_t *offsets;
    const float *scales, *bias;
} Linear;
typedef struct {
    Norm before_attention, before_mlp;
    Linear query, key, value, output, up, down;
} Layer;

typedef struct {
    count tokens, width, mlp_width;
    float epsilon;
} Sizes;

typedef struct {
    uint8_t *integers;
    float *scales;
    count rows, channels;
} Quantised;

static inline void normalise_row(const float *x, Norm norm, float epsilon, float *normalised, count channels) {
    float total = 0, squares = 0;
#pragma omp simd reduction(+ : total)
    for (count i = 0; i < channels; i++) total += x[i];
    float mean = total / channels;
#pragma omp simd reduction(+ : squares)
    for (count i = 0; i < channels; i++) squares += (x[i] - mean) * (x[i] - mean);
    float factor = 1 / __builtin_sqrtf(squares / channels + epsilon);
#pragma omp simd
    for (count i = 0; i < channels; i++) normalised[i] = (x[i] - mean) * factor * norm.weight[i] + norm.bias[i];
}

static void normalise_and_quantise(const float *x, Norm norm, float epsilon, Quantised to) {
#pragma omp parallel for schedule(static)
    for (count row = 0; row < to.rows; row++) {
        _Alignas(64) float normalised[to.channels];
        normalise_row(x + row * to.channels, norm, epsilon, normalised, to.channels);
        to.scales[row] = quantise_row(normalised, to.integers + row * to.channels, to.channels, ZERO);
    }
}

static void apply(Linear layer, Quantised x, float *y, count outputs, count finish) {
    multiply(x.integers, x.scales, layer.weights, layer.offsets, layer.scales, layer.bias, y, x.rows, x.channels, outputs,
             finish);
}

static count apply_layer(const Layer *layer, float *x, count images, Sizes sizes) {
    count rows = images * sizes.tokens, width = sizes.width, mlp_width = sizes.mlp_width;
    count widest = mlp_width > 4 * width ? mlp_width : 4 * width;
    float *hidden = _mm_malloc(rows * (widest * (sizeof(float) + sizeof(uint8_t)) + sizeof(float)), 64);
    if (!hidden) return 1;
    /* Attention and the MLP use the same memory in turn. */
    float *queries = hidden, *keys = queries + rows * width, *values = keys + rows * width;
    float *attended = values + rows * width;
    uint8_t *integers = (uint8_t *)(hidden + rows * widest);
    float *scales = (float *)(integers + rows * widest);
    Quantised narrow = {integers, scales, rows, width}, wide = {integers, scales, rows, mlp_width};

    normalise_and_quantise(x, layer->before_attention, sizes.epsilon, narrow);
    apply(layer->query, narrow, queries, width, PLAIN);
    apply(layer->key, narrow, keys, width, PLAIN);
    apply(layer->value, narrow, values, width, PLAIN);
    count failed = attend(queries, keys, values, attended, images, sizes.tokens, width / SIZE, 1 / __builtin_sqrtf(SIZE));
    quantise(attended, integers, scales, rows, width, ZERO);
    apply(layer->output, narrow, x, width, ADD_TO_Y);

    normalise_and_quantise(x, layer->before_mlp, sizes.epsilon, narrow);
    apply(layer->up, narrow, hidden, mlp_width, THROUGH_GELU);
    quantise(hidden, integers, scales, rows, mlp_width, ZERO);
    apply(layer->down, wide, x, width, ADD_TO_Y);
    _mm_free(hidden);
    return failed;
}

/* Changes `x`, [images, tokens, width], in place. Returns nonzero if memory ran out. */
count encode(float *x, const Layer *layers, count images, count tokens, count depth, count width, count mlp_width,
             float epsilon) {
    Sizes sizes = {tokens, width, mlp_width, epsilon};
    count failed = 0;
    if (images < omp_get_max_threads()) { /* The threads share each step instead. */
        for (count i = 0; i < depth; i++) failed |= apply_layer(layers + i, x, images, sizes);
        return failed;
    }
    /* A task is one layer of one image, so a thread that has to yield its core holds up no other. */
#pragma omp parallel
#pragma omp single
    for (count i = 0; i < depth; i++)
        for (float *image = x; image < x + images * tokens * width; image += tokens * width) {
#pragma omp task depend(inout : image[0])
            if (apply_layer(layers + i, image, 1, sizes)) {
#pragma omp atomic write
                failed = 1;
            }
        }
    return failed;
}
