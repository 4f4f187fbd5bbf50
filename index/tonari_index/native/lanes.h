/* Many values at a time. The compiler cuts these types to the processor's own registers. */

#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#ifdef __x86_64__
#include <immintrin.h>
#else
#include <arm_neon.h>
#endif

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define VECTOR(type, lanes) type __attribute__((ext_vector_type(lanes), aligned(1), may_alias))
/* So that vectors stay in registers, and a loop that calls it can take many values at a time. */
#define INLINED static inline __attribute__((always_inline, unused))

enum { CACHE_LINE = 64, LANES = 16 };

typedef VECTOR(float, 4) f32x4;
typedef VECTOR(float, 8) f32x8;
typedef VECTOR(float, 16) f32x16;
typedef VECTOR(double, 8) f64x8;
typedef VECTOR(double, 16) f64x16;
typedef VECTOR(int32_t, 16) i32x16;
typedef VECTOR(uint32_t, 16) u32x16;
typedef VECTOR(int16_t, 32) i16x32;
typedef VECTOR(int32_t, 8) i32x8;
typedef VECTOR(uint32_t, 8) u32x8;
typedef VECTOR(int32_t, 32) i32x32;
typedef bool Flags __attribute__((ext_vector_type(LANES)));

static const i32x16 LANE_NUMBERS = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

/* A bit for each lane in which a comparison holds. */
INLINED uint32_t bits_of(i32x16 comparison) {
    Flags flags = __builtin_convertvector(comparison, Flags);
    uint16_t bits;
    memcpy(&bits, &flags, sizeof bits);
    return bits;
}

/* The bits of the first `count` lanes, of up to 32. */
INLINED uint32_t first_bits(int32_t count) { return (uint32_t)((1ull << MIN(count, 32)) - 1); }

/* Writes the chosen lanes next to each other. It may write over all LANES places. */
INLINED void write_chosen(void *to, i32x16 values, uint32_t chosen) {
#ifdef __AVX512F__
    *(i32x16 *)to = (i32x16)_mm512_maskz_compress_epi32((__mmask16)chosen, (__m512i)values);
#elif defined(__AVX2__)
    /* For each choice among four lanes, a byte for each chosen one's number. */
    static const uint32_t ORDERS[] = {0, 0,     1,     0x100,   2,     0x200,   0x201,   0x20100,
                                      3, 0x300, 0x301, 0x30100, 0x302, 0x30200, 0x30201, 0x3020100};
    for (int32_t half = 0, *at = to; half < 2; half++, chosen >>= 8) {
        uint64_t later = ORDERS[chosen >> 4 & 15] + 0x04040404;
        uint64_t order = ORDERS[chosen & 15] | later << 8 * __builtin_popcount(chosen & 15);
        __m256i lanes = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128((int64_t)order));
        __m256i eight = (__m256i)(half ? values.hi : values.lo);
        _mm256_storeu_si256((void *)at, _mm256_permutevar8x32_epi32(eight, lanes));
        at += __builtin_popcount(chosen & 255);
    }
#else
    for (char *at = to; chosen; chosen &= chosen - 1, at += sizeof(int32_t))
        memcpy(at, (int32_t *)&values + __builtin_ctz(chosen), sizeof(int32_t));
#endif
}

#if defined(__AVX512F__) || defined(__AVX2__)
/* Returns LANES values of `width` bits, up to 31, that lie end to end. It reads 64 bytes. */
INLINED i32x16 unpack_lanes(const uint8_t *bytes, int32_t width) {
#ifdef __AVX512F__
    i32x16 bits = LANE_NUMBERS * width, at = bits >> 5;
    __m512i words = _mm512_loadu_si512(bytes);
    u32x16 low = (u32x16)_mm512_permutexvar_epi32((__m512i)at, words);
    u32x16 high = (u32x16)_mm512_permutexvar_epi32((__m512i)(at + 1), words);
#else
    i32x16 bits = (LANE_NUMBERS & 7) * width, at = bits >> 5;
    __m256i first = _mm256_loadu_si256((void *)bytes);
    __m256i next = _mm256_loadu_si256((void *)(bytes + width));
    u32x16 low, high;
    low.lo = (u32x8)_mm256_permutevar8x32_epi32(first, (__m256i)at.lo);
    low.hi = (u32x8)_mm256_permutevar8x32_epi32(next, (__m256i)at.lo);
    high.lo = (u32x8)_mm256_permutevar8x32_epi32(first, (__m256i)(at.lo + 1));
    high.hi = (u32x8)_mm256_permutevar8x32_epi32(next, (__m256i)(at.lo + 1));
#endif
    u32x16 shift = (u32x16)bits & 31;
    return (i32x16)((low >> shift | high << 1 << (31 - shift)) & ((1u << width) - 1));
}
#define UNPACKS_LANES 1
#else
#define UNPACKS_LANES 0
#define unpack_lanes(bytes, width) LANE_NUMBERS
#endif

/* Each lane has two values of 16 bits. This multiplies those of the two, and adds them. */
INLINED i32x16 pair_products(i32x16 values, i32x16 pairs) {
#if defined(__AVX512BW__)
    return (i32x16)_mm512_madd_epi16((__m512i)values, (__m512i)pairs);
#elif defined(__AVX2__)
    i32x16 sums;
    sums.lo = (i32x8)_mm256_madd_epi16((__m256i)values.lo, (__m256i)pairs.lo);
    sums.hi = (i32x8)_mm256_madd_epi16((__m256i)values.hi, (__m256i)pairs.hi);
    return sums;
#else
    i32x32 each = __builtin_convertvector((i16x32)values, i32x32) *
                  __builtin_convertvector((i16x32)pairs, i32x32);
    return each.even + each.odd;
#endif
}

/* These halve the lanes by hand, as the compiler's own reductions also look out for NaN. */
#define REDUCTION(name, join)                            \
    INLINED float name(f32x16 values) {                  \
        __auto_type eight = join(values.lo, values.hi);  \
        __auto_type four = join(eight.lo, eight.hi);     \
        __auto_type two = join(four.lo, four.hi);        \
        return join(two.x, two.y);                       \
    }
#define PLUS(a, b) ((a) + (b))
REDUCTION(lowest_lane, MIN)
REDUCTION(highest_lane, MAX)
REDUCTION(lane_sum, PLUS)

/* Asks for memory before it is needed. */
INLINED void prefetch(const void *start, int32_t bytes) {
    for (int32_t at = 0; at < bytes; at += CACHE_LINE) __builtin_prefetch((const char *)start + at);
    __builtin_prefetch((const char *)start + bytes - 1);
}

INLINED bool holds(const uint64_t *bits, int32_t row) { return bits[row >> 6] >> (row & 63) & 1; }

INLINED size_t words_for(int32_t rows) { return ((size_t)rows + 63) / 64; }

/* Ends a product whose lanes have their sums over the first `i` dimensions. */
INLINED float finish_dot(f32x16 sums, const float *a, const float *b, int32_t i, int32_t dim) {
    __auto_type eight = sums.lo + sums.hi;
    __auto_type four = eight.lo + eight.hi;
    for (; i + 4 <= dim; i += 4) four += *(const f32x4 *)(a + i) * *(const f32x4 *)(b + i);
    float sum = (four.x + four.z) + (four.y + four.w);
    for (; i < dim; i++) sum += a[i] * b[i];
    return sum;
}

/* The order of additions is fixed, so equal rows tie exactly, on every plan and processor. */
INLINED float dot(const float *a, const float *b, int32_t dim) {
    f32x16 sums = 0;
    int32_t i = 0;
    for (; i + 16 <= dim; i += 16) sums += *(const f32x16 *)(a + i) * *(const f32x16 *)(b + i);
    return finish_dot(sums, a, b, i, dim);
}

/* A float as an integer that sorts the same way, and back. */
INLINED uint32_t to_order(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits >> 31 ? ~bits : bits | 0x80000000u;
}

INLINED float from_order(uint32_t order) {
    uint32_t bits = order >> 31 ? order & 0x7FFFFFFFu : ~order;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}
