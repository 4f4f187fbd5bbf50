/* A matrix product of many queries with the rows' bytes. It is about twice as fast as one in
 * float32, and reads a quarter as much. */

#include "../search.h"

typedef VECTOR(uint16_t, 32) u16x32;

/* With the rows' values, the sums of this many queries fill AVX2's registers. */
enum { TOGETHER = 6 };

/* Gives each of up to LANES rows a lane of the panel, in 16 bits a value. Returns their scales. */
static f32x16 fill_panel(const Vectors *vectors, int32_t first, int32_t count, int32_t *panel) {
    int32_t quads = (vectors->dim + 3) / 4;
    int64_t size = row_bytes(vectors->dim);
    float scales[LANES];
    for (int32_t lane = 0; lane < LANES; lane++) {
        const int8_t *row = vectors->bytes + (first + MIN(lane, count - 1)) * size;
        prefetch(row + LANES * size, (int32_t)size);
        for (int32_t j = 0; j < quads; j++) memcpy(panel + 2 * LANES * j + lane, row + 4 * j, 4);
        memcpy(scales + lane, row + size - sizeof(float), sizeof(float));
    }
    for (i16x32 *at = (i16x32 *)panel; quads--; at += 2)
        at[1] = at[0] >> 8, at[0] = (i16x32)((u16x32)at[0] << 8) >> 8;
    return *(f32x16 *)scales;
}

void multiply_bytes(const Vectors *vectors, const int32_t *queries, const float *steps,
                    int32_t count, int32_t first, int32_t end, int32_t *room, float *cosines) {
    int64_t pairs = (vectors->dim + 3) / 4 * 2;
    int32_t *panel = (int32_t *)(((uintptr_t)room / CACHE_LINE + 1) * CACHE_LINE);
    for (; first < end; first += LANES) {
        int32_t rows = MIN(end - first, LANES);
        f32x16 scales = fill_panel(vectors, first, rows, panel);
        for (int32_t next = 0; next < count; next += TOGETHER) {
            const int32_t *own[TOGETHER];
            i32x16 sums[TOGETHER] = {0};
            for (int32_t i = 0; i < TOGETHER; i++)
                own[i] = queries + MIN(next + i, count - 1) * pairs;
            for (int64_t j = 0; j < pairs; j++) {
                i32x16 values = ((const i32x16 *)panel)[j];
#pragma unroll
                for (int32_t i = 0; i < TOGETHER; i++) sums[i] += pair_products(values, own[i][j]);
            }
#pragma unroll
            for (int32_t i = 0; i < TOGETHER; i++) {
                int64_t query = MIN(next + i, count - 1);
                f32x16 found = __builtin_convertvector(sums[i], f32x16) * steps[query] * scales;
                float *to = cosines + query * vectors->rows + first;
                __builtin_prefetch(to + 2 * LANES, 1);
                if (rows == LANES) *(f32x16 *)to = found;
                else memcpy(to, &found, sizeof(float) * (size_t)rows);
            }
        }
    }
}
