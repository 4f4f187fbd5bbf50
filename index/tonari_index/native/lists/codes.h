/* Estimating scores from FAISS's 4-bit fast-scan codes.
 *
 * A block holds 32 rows, 16 bytes for each subspace, and zeros up to a whole cache line. Byte j
 * has the code of row j/2 + 8*(j%2) in its low half, and that of the row 16 later in its high
 * half. One byte shuffle looks a whole register of codes up in the query's tables. */

#pragma once

#include "../page.h"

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

/* Entries have six bits, so that four can be added before a byte overflows. That rounding adds
 * about 1% to the codes' own error. */
enum { CODE_VALUES = 16, LONG_TAILS = 4, HIGHEST_ENTRY = 63, ADDED_AS_BYTES = 4 };

typedef VECTOR(uint16_t, WIDTH / 2) Words;
typedef VECTOR(uint16_t, BLOCK_ROWS) Sums;
typedef VECTOR(uint8_t, 16) u8x16;

/* A row's estimate is its centroid's score + offset + step * (the sum of its table entries). */
typedef struct {
    uint8_t *bytes;
    int32_t block_bytes;
    float offset, step;
    float noise; /* the s.d. of an estimate's error */
    float concentration; /* 1 over the number of subspaces that the query really uses */
} Tables;

INLINED void write_entries(uint8_t *bytes, int32_t subspace, f32x16 exact, float step) {
    i32x16 entries = __builtin_convertvector(exact * (1 / step) + 0.5f, i32x16);
    ((u8x16 *)bytes)[subspace] = __builtin_convertvector(entries, u8x16);
}

/* `bytes` needs room for a block; `exact` for 16 floats a subspace. */
static inline Tables make_tables(const Lists *lists, const float *query, int32_t dim,
                                 uint8_t *bytes, f32x16 *exact) {
    const f32x16 *codebook = (const f32x16 *)lists->codebook;
    int32_t subspaces = lists->subspaces, last = dim / subspaces - 1;
    float offset = 0, widest = 1e-20f, total = 1e-20f, variance = 0, squares = 0;
    for (int32_t m = 0, j = 0; m < subspaces; m++, j += last + 1) {
        /* A subspace has one dimension, or two. */
        float first = query[j], second = last ? query[j + 1] : 0;
        f32x16 table = first * codebook[j] + second * codebook[j + last];
        float part = first * first * lists->errors[j] + second * second * lists->errors[j + last];
        variance += part;
        squares += part * part;
        float low = lowest_lane(table), range = highest_lane(table) - low;
        exact[m] = table - low;
        offset += low;
        total += range;
        widest = MAX(widest, range);
    }
    /* A row's sum must fit 16 bits, with room for rounding up. */
    float step = MAX(widest / HIGHEST_ENTRY, total / (float)(65535 - subspaces));
    memset(bytes + lists->block_bytes - CACHE_LINE, 0, CACHE_LINE);
    for (int32_t m = 0; m < subspaces; m++) write_entries(bytes, m, exact[m], step);
    /* The errors of many subspaces add up to a bell curve. Those of one or two have long tails,
     * and the best rows for such a query are the very outliers that the codes cut short. */
    float concentration = variance > 1e-15f ? squares / (variance * variance) : 0;
    float tails = 1 + LONG_TAILS * concentration * sqrtf(concentration);
    variance += step * step * (float)subspaces / 12;
    float noise = tails * sqrtf(variance);
    return (Tables){bytes, lists->block_bytes, offset, step, noise, concentration};
}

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
                           const uint8_t *ahead, int32_t count) {
    Words low = 0, high = 0;
    for (int32_t at = 0; at < count * WIDTH; at += WIDTH) {
        if (at % CACHE_LINE == 0) __builtin_prefetch(ahead + at);
        Words codes = *(const Words *)(block + at), table = *(const Words *)(tables + at);
        low += (Words)SHUFFLE(table, codes & 0x0F0F);
        high += (Words)SHUFFLE(table, codes >> 4 & 0x0F0F);
    }
    totals->low += low;
    totals->low_odd += low >> 8;
    totals->high += high;
    totals->high_odd += high >> 8;
}

/* The 32 rows' sums. It fetches the block at `ahead` meanwhile. */
INLINED Sums sum_block(const Tables *tables, const uint8_t *block, const uint8_t *ahead) {
    Totals t = {0};
    int32_t size = tables->block_bytes, at = 0;
    for (; at + ADDED_AS_BYTES * WIDTH <= size; at += ADDED_AS_BYTES * WIDTH)
        add_registers(&t, tables->bytes + at, block + at, ahead + at, ADDED_AS_BYTES);
    for (; at < size; at += CACHE_LINE)
        add_registers(&t, tables->bytes + at, block + at, ahead + at, CACHE_LINE / WIDTH);
    return fold(t.low - (t.low_odd << 8), t.low_odd, t.high - (t.high_odd << 8), t.high_odd);
}

/* A bit for each row whose sum is at least `least`. */
INLINED uint32_t reaching(Sums sums, uint16_t least) {
    typedef bool Rows __attribute__((ext_vector_type(BLOCK_ROWS)));
    Rows flags = __builtin_convertvector(sums >= least, Rows);
    uint32_t bits;
    memcpy(&bits, &flags, sizeof bits);
    return bits;
}
