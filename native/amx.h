/* What the AMX kernels share. A register is a tile of 16 rows by 64 bytes, and the first four hold sums. */
#include <immintrin.h>
#include <stdint.h>

#define TILE 16

/* GCC does not know that the tile instructions read and write memory. */
#define MEMORY_BARRIER __asm__ volatile("" ::: "memory")

#define START_SUMS      \
    do {                \
        MEMORY_BARRIER; \
        _tile_zero(0);  \
        _tile_zero(1);  \
        _tile_zero(2);  \
        _tile_zero(3);  \
    } while (0)

#define STORE_SUMS(first, second, third, fourth, stride) \
    do {                                                 \
        _tile_stored(0, first, stride);                  \
        _tile_stored(1, second, stride);                 \
        _tile_stored(2, third, stride);                  \
        _tile_stored(3, fourth, stride);                 \
        MEMORY_BARRIER;                                  \
    } while (0)

/* Tiles 0, 1 and 4 get `upper` rows, and tiles 2, 3 and 5 `lower` rows. */
static inline void configure_tiles(uint8_t upper, uint8_t lower) {
    struct {
        uint8_t palette, reserved[15];
        uint16_t bytes[16];
        uint8_t rows[16];
    } shapes = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {upper, upper, lower, lower, upper, lower, TILE, TILE}};
    __asm__ volatile("ldtilecfg %0" ::"m"(shapes));
}
