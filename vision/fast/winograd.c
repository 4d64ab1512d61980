/* The transforms of Winograd's F(4x4, 3x3), as Lavin and Gray (2016) give them. Channels are last in memory.
 *
 * A 6x6 window of the input gives a 4x4 tile of the output. Tiles are counted across, then down, then by image, and a
 * call does `tiles` of them from `first`. Transformed values are [36, tiles, channels].
 */
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))
#define PARALLEL _Pragma("omp parallel for schedule(static)")
#define SIMD _Pragma("omp simd")
#define BLOCK 64 /* channels at a time; their number must be a multiple of it */

typedef int64_t count;
typedef struct { count image, top, left; } place;

INLINE place locate(count tile, count height, count width) {
    count down = (height + 3) / 4, across = (width + 3) / 4;
    return (place){tile / (down * across), tile / across % down * 4, tile % across * 4};
}

/* The paper's B transposed, along one axis: six blocks to six, `step` apart. */
INLINE void enter(const float *const in[6], float *out, count step) {
    SIMD for (count c = 0; c < BLOCK; c++) {
        float a = in[4][c] - 4 * in[2][c], b = in[3][c] - 4 * in[1][c];
        float d = in[4][c] - in[2][c], e = 2 * (in[3][c] - in[1][c]);
        out[c] = 4 * in[0][c] - 5 * in[2][c] + in[4][c];
        out[c + step] = a + b;
        out[c + 2 * step] = a - b;
        out[c + 3 * step] = d + e;
        out[c + 4 * step] = d - e;
        out[c + 5 * step] = 4 * in[1][c] - 5 * in[3][c] + in[5][c];
    }
}

/* The paper's A transposed, along one axis: six blocks, `step` apart, to four. */
INLINE void leave(const float *in, count step, float out[4][BLOCK]) {
    SIMD for (count c = 0; c < BLOCK; c++) {
        float a = in[c + step] + in[c + 2 * step], b = in[c + step] - in[c + 2 * step];
        float d = in[c + 3 * step] + in[c + 4 * step], e = in[c + 3 * step] - in[c + 4 * step];
        out[0][c] = in[c] + a + d;
        out[1][c] = b + 2 * e;
        out[2][c] = a + 4 * d;
        out[3][c] = b + 8 * e + in[c + 5 * step];
    }
}

void transform_windows(const float *x, float *out, count height, count width, count channels, count first, count tiles) {
    static const float padding[BLOCK];
    PARALLEL for (count tile = 0; tile < tiles; tile++) {
        place at = locate(first + tile, height, width);
        for (count c = 0; c < channels; c += BLOCK) {
            float half[6][6][BLOCK];
            const float *line[6];
            for (count i = 0; i < 6; i++) {
                for (count j = 0; j < 6; j++) {
                    count row = at.top + i - 1, column = at.left + j - 1;
                    int inside = row >= 0 && row < height && column >= 0 && column < width;
                    line[j] = inside ? x + ((at.image * height + row) * width + column) * channels + c : padding;
                }
                enter(line, half[i][0], BLOCK);
            }
            for (count j = 0; j < 6; j++) {
                for (count i = 0; i < 6; i++) line[i] = half[i][j];
                enter(line, out + (j * tiles + tile) * channels + c, 6 * tiles * channels);
            }
        }
    }
}

/* Also adds the bias, and raises what is below `least` to it. */
void restore_tiles(const float *products, const float *bias, float least, float *y, count height, count width,
                   count channels, count first, count tiles) {
    PARALLEL for (count tile = 0; tile < tiles; tile++) {
        place at = locate(first + tile, height, width);
        for (count c = 0; c < channels; c += BLOCK) {
            float half[6][4][BLOCK], line[4][BLOCK];
            for (count j = 0; j < 6; j++) leave(products + (j * tiles + tile) * channels + c, 6 * tiles * channels, half[j]);
            for (count i = 0; i < 4 && at.top + i < height; i++) {
                leave(half[0][i], 4 * BLOCK, line);
                for (count j = 0; j < 4 && at.left + j < width; j++) {
                    float *pixel = y + ((at.image * height + at.top + i) * width + at.left + j) * channels + c;
                    SIMD for (count k = 0; k < BLOCK; k++) {
                        float value = line[j][k] + bias[c + k];
                        pixel[k] = value < least ? least : value;
                    }
                }
            }
        }
    }
}
