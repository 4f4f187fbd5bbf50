/* Estimating scores from FAISS's 4-bit fast-scan codes, where they lie.
 *
 * A block holds 32 rows, 16 bytes for each subspace. Byte j has the code of row j/2 + 8*(j%2) in
 * its low half, and that of the row 16 later in its high half. One byte shuffle looks a whole
 * register of codes up in the query's tables. */

#if defined(__AVX512BW__)
#include <immintrin.h>
#define WIDTH 64
#define SHUFFLE(table, codes) _mm512_shuffle_epi8((__m512i)(table), (__m512i)(codes))
#elif defined(__AVX2__)
#include <immintrin.h>
#define WIDTH 32
#define SHUFFLE(table, codes) _mm256_shuffle_epi8((__m256i)(table), (__m256i)(codes))
#elif defined(__SSSE3__)
#include <tmmintrin.h>
#define WIDTH 16
#define SHUFFLE(table, codes) _mm_shuffle_epi8((__m128i)(table), (__m128i)(codes))
#else
#include <arm_neon.h>
#define WIDTH 16
#define SHUFFLE(table, codes) vqtbl1q_u8((uint8x16_t)(table), (uint8x16_t)(codes))
#endif

enum { BLOCK_ROWS = 32, CODE_VALUES = 16, LONG_TAILS = 4 };

typedef VECTOR(uint16_t, WIDTH / 2) Words;
typedef VECTOR(uint16_t, 8) u16x8;
typedef VECTOR(uint8_t, 16) u8x16;

/* A row's estimate is its centroid's score + offset + step * (the sum of its table entries). */
typedef struct {
    uint8_t *bytes;
    int32_t block_bytes;
    float offset, step;
    float noise; /* the s.d. of an estimate's error */
    float concentration; /* 1 over the number of subspaces that the query really uses */
} Tables;

/* FAISS pads the subspaces to an even number. */
static inline int32_t block_bytes(const Lists *lists) {
    return (lists->subspaces + 1) / 2 * 2 * CODE_VALUES;
}

/* `bytes` needs room for a block and one more register; `exact` for 16 floats a subspace. */
static Tables make_tables(const Lists *lists, const float *query, int32_t dim, uint8_t *bytes,
                          f32x16 *exact) {
    int32_t span = dim / lists->subspaces, size = block_bytes(lists);
    float offset = 0, widest = 1e-20f, total = 1e-20f, variance = 0, squares = 0;
    for (int32_t m = 0; m < lists->subspaces; m++) {
        f32x16 table = 0;
        float part = 0;
        for (int32_t j = m * span; j < (m + 1) * span; j++) {
            table += query[j] * ((const f32x16 *)lists->codebook)[j];
            part += query[j] * query[j] * lists->errors[j];
        }
        variance += part;
        squares += part * part;
        float low = __builtin_reduce_min(table), range = __builtin_reduce_max(table) - low;
        exact[m] = table - low;
        offset += low;
        total += range;
        widest = MAX(widest, range);
    }
    /* An entry must fit 8 bits, and a row's sum 16, with room for rounding up. */
    float step = MAX(widest / 255, total / (float)(65535 - lists->subspaces));
    memset(bytes, 0, (size_t)size + WIDTH);
    for (int32_t m = 0; m < lists->subspaces; m++)
        ((u8x16 *)bytes)[m] = __builtin_convertvector(exact[m] * (1 / step) + 0.5f, u8x16);
    /* A last, partial register is read by stepping back, so its table is moved up to match. */
    int32_t rest = size % WIDTH;
    if (rest) {
        memmove(bytes + size - rest + WIDTH - rest, bytes + size - rest, (size_t)rest);
        memset(bytes + size - rest, 0, (size_t)(WIDTH - rest));
    }
    /* The errors of many subspaces add up to a bell curve. Those of one or two have long tails,
     * and the best rows for such a query are the very outliers that the codes cut short. */
    float concentration = variance > 1e-15f ? squares / (variance * variance) : 0;
    float tails = 1 + LONG_TAILS * concentration * sqrtf(concentration);
    variance += step * step * (float)lists->subspaces / 12;
    return (Tables){bytes, size, offset, step, tails * sqrtf(variance), concentration};
}

static inline u16x8 fold(Words sums) {
#if WIDTH == 64
    __auto_type half = sums.lo + sums.hi;
    return half.lo + half.hi;
#elif WIDTH == 32
    return sums.lo + sums.hi;
#else
    return sums;
#endif
}

/* Writes the 32 rows' sums, and fetches the block at `ahead` meanwhile. Returns a bit for each
 * row whose sum is at least `least`. */
static inline uint32_t sum_block(const Tables *tables, const uint8_t *block, const uint8_t *ahead,
                                 uint16_t least, uint16_t *sums) {
    Words low = 0, low_odd = 0, high = 0, high_odd = 0;
    int32_t size = tables->block_bytes;
    for (int32_t at = 0; at < size; at += WIDTH) {
        __builtin_prefetch(ahead + at);
        Words codes = *(const Words *)(block + MIN(at, size - WIDTH));
        Words table = *(const Words *)(tables->bytes + at);
        Words first = (Words)SHUFFLE(table, codes & 0x0F0F);
        Words second = (Words)SHUFFLE(table, codes >> 4 & 0x0F0F);
        /* Each word adds two rows' bytes at once; the odd row's share is taken out below. */
        low += first;
        low_odd += first >> 8;
        high += second;
        high_odd += second >> 8;
    }
    u16x8 *out = (u16x8 *)sums;
    u16x8 a = out[0] = fold(low - (low_odd << 8)), b = out[1] = fold(low_odd);
    u16x8 c = out[2] = fold(high - (high_odd << 8)), d = out[3] = fold(high_odd);
    u16x8 top = __builtin_elementwise_max(__builtin_elementwise_max(a, b),
                                          __builtin_elementwise_max(c, d));
    if (__builtin_reduce_max(top) < least) return 0;
    uint32_t passed = 0;
    for (int32_t i = 0; i < BLOCK_ROWS; i++) passed |= (uint32_t)(sums[i] >= least) << i;
    return passed;
}
