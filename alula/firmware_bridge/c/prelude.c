/* An Alula module in portable C99. Build it with -fno-math-errno, and never with -ffast-math. */
#include <stdbool.h>

#include "alula_module.h"

/* A fused multiply-add rounds once instead of twice, and the results would no longer be those that were tested. */
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("fp-contract=off")
#else
#pragma STDC FP_CONTRACT OFF
#endif

#ifdef __GNUC__
#pragma GCC diagnostic ignored "-Wunused-function"
#define ONE_COPY __attribute__((noinline)) /* to save flash */
#define QUICK __attribute__((always_inline)) inline /* to save cycles */
#define alula_sqrt __builtin_sqrtf
#define alula_abs __builtin_fabsf
#else
#include <math.h>
#define ONE_COPY
#define QUICK inline
#define alula_sqrt sqrtf
#define alula_abs fabsf
#endif

#ifdef __clang__
#define UNROLLED _Pragma("unroll")
#else
#define UNROLLED
#endif

typedef union {
    float number;
    uint32_t bits;
} alula_word;

static inline float alula_from_bits(uint32_t bits) {
    alula_word word;
    word.bits = bits;
    return word.number;
}

static inline uint32_t alula_to_bits(float number) {
    alula_word word;
    word.number = number;
    return word.bits;
}
