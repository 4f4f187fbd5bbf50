/* Adding up a probe's table entries for a block of FAISS's 4-bit fast-scan codes.
 *
 * A block holds 32 rows, 16 bytes for each subspace, and zeros up to a whole cache line. Byte j
 * has the code of row j/2 + 8*(j%2) in its low half, and that of the row 16 later in its high
 * half. One byte shuffle looks a whole register of codes up in the query's tables. */

#pragma once

#include "lists.h"

#if defined(__AVX512BW__)
#define WIDTH 64
#define SHUFFLE(table, codes) _mm512_shuffle_epi8((__m512i)(table), (__m512i)(codes))
#elif defined(__AVX2__)
#define WIDTH 32
#define SHUFFLE(table, codes) _mm256_shuffle_epi8((__m256i)(table), (__m256i)(codes))
#elif defined(__SSSE3__)
#define WIDTH 16
#define SHUFFLE(table, codes) _mm_shuffle_epi8((__m128i)(table), (__m128i)(codes))
#else
#define WIDTH 16
#define SHUFFLE(table, codes) vqtbl1q_u8((uint8x16_t)(table), (uint8x16_t)(codes))
#endif

enum { ADDED_AS_BYTES = 4 };

typedef VECTOR(uint16_t, WIDTH / 2) Words;
typedef VECTOR(uint16_t, BLOCK_ROWS) Sums;

/* Adds up each one's subspaces, which leaves eight rows' sums of each. */
INLINED Sums fold(Words a, Words b, Words c, Words d) {
#if WIDTH == 64
#define PICK(x, y, order) ((Words)_mm512_shuffle_i64x2((__m512i)(x), (__m512i)(y), order))
    Words first = PICK(a, b, 0x44) + PICK(a, b, 0xEE), second = PICK(c, d, 0x44) + PICK(c, d, 0xEE);
    return PICK(first, second, 0x88) + PICK(first, second, 0xDD);
#else
    union {
        VECTOR(uint16_t, 8) parts[4];
        Sums whole;
#if WIDTH == 32
    } sums = {{a.lo + a.hi, b.lo + b.hi, c.lo + c.hi, d.lo + d.hi}};
#else
    } sums = {{a, b, c, d}};
#endif
    return sums.whole;
#endif
}

/* Each word adds two rows' bytes at once. `odd` has the odd row's share, to be taken out. */
typedef struct {
    Words low, low_odd, high, high_odd;
} Totals;

INLINED void add_registers(Totals *totals, const uint8_t *tables, const uint8_t *block,
                           const uint8_t *ahead, int32_t count, bool is_half) {
    Words low = 0, high = 0;
    for (int32_t at = 0; at < count * WIDTH; at += WIDTH) {
        if (at % CACHE_LINE == 0) __builtin_prefetch(ahead + at);
        Words codes = *(const Words *)(block + at), table = *(const Words *)(tables + at);
        low += (Words)SHUFFLE(table, codes & 0x0F0F);
        if (!is_half) high += (Words)SHUFFLE(table, codes >> 4 & 0x0F0F);
    }
    totals->low += low;
    totals->low_odd += low >> 8;
    totals->high += high;
    totals->high_odd += high >> 8;
}

/* Returns the sums of the 32 rows, or the first 16, and prefetches the block at `ahead`. */
INLINED Sums sum_block(const Tables *tables, const uint8_t *block, const uint8_t *ahead,
                       bool is_half) {
    Totals t = {0};
    int32_t size = tables->block_bytes, at = 0;
    for (; at + ADDED_AS_BYTES * WIDTH <= size; at += ADDED_AS_BYTES * WIDTH)
        add_registers(&t, tables->bytes + at, block + at, ahead + at, ADDED_AS_BYTES, is_half);
    for (; at < size; at += CACHE_LINE)
        add_registers(&t, tables->bytes + at, block + at, ahead + at, CACHE_LINE / WIDTH, is_half);
    return fold(t.low - (t.low_odd << 8), t.low_odd, t.high - (t.high_odd << 8), t.high_odd);
}

/* Returns a bit for each row whose sum is at least `least`. */
INLINED uint32_t reaching(Sums sums, uint16_t least) {
    typedef bool Rows __attribute__((ext_vector_type(BLOCK_ROWS)));
    Rows flags = __builtin_convertvector(sums >= least, Rows);
    uint32_t bits;
    memcpy(&bits, &flags, sizeof bits);
    return bits;
}
