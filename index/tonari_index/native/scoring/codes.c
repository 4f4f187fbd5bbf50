/* Chooses the codes of a product quantizer, as FAISS does, but with a lane for each code. */

#include "../search.h"

void choose_codes(const float *codebook, int32_t subspaces, int32_t width, const float *values,
                  int32_t count, uint8_t *codes, float *decoded) {
    for (int32_t row = 0; row < count; row++, codes += (subspaces + 1) / 2) {
        const float *own = codebook;
        for (int32_t at = 0; at < subspaces; at++, own += width * LANES) {
            f32x16 distances = 0;
            for (int32_t j = 0; j < width; j++) {
                f32x16 gaps = ((const f32x16 *)own)[j] - *values++;
                distances += gaps * gaps;
            }
            /* The last lane is set too, as no lane equals a NaN. */
            uint32_t lowest = bits_of(distances == lowest_lane(distances)) | 1u << (LANES - 1);
            int32_t code = __builtin_ctz(lowest);
            codes[at / 2] |= (uint8_t)(code << at % 2 * 4);
            for (int32_t j = 0; j < width; j++) *decoded++ = own[j * LANES + code];
        }
    }
}
