/* What the processor can run. */

#include "kernel.h"

#ifdef __x86_64__
#include <cpuid.h>

int32_t simd_level(void) {
    const uint32_t avx_state = 0x06, avx512_state = 0xE6;
    const uint32_t avx2 = bit_AVX2 | bit_BMI | bit_BMI2;
    const uint32_t avx512 = bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL;
    uint32_t a, b, c, d, saved;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !(c & bit_OSXSAVE) || !(c & bit_FMA)) return 0;
    /* The operating system must also save the wide registers. */
    __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if (!__get_cpuid_count(7, 0, &a, &b, &c, &d)) return 0;
    if ((b & avx2) != avx2 || (saved & avx_state) != avx_state) return 0;
    return (b & avx512) == avx512 && (saved & avx512_state) == avx512_state ? 2 : 1;
}
#else
int32_t simd_level(void) { return 0; }
#endif
