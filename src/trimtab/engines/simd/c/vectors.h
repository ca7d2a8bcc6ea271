/* Vectors of 16 lanes on every processor, so that all of them add in the same order. */

typedef __INT64_TYPE__ Int;
typedef __INT32_TYPE__ Lane; /* The bits of a float, an integer, or a flag that is 0 or 1. */

enum { LANES = 16 };

#define VECTOR __attribute__((vector_size(4 * LANES), aligned(4), may_alias))
typedef float Floats VECTOR;
typedef Lane Ints VECTOR;
typedef __UINT32_TYPE__ Bits VECTOR;

#define INLINE static inline __attribute__((always_inline))
#define INFINITE __builtin_inff()

INLINE Int least(Int a, Int b) { return a < b ? a : b; }
INLINE Ints all(Lane x) { return (Ints){0} + x; }
INLINE Floats each(float x) { return x - (Floats){0}; }
INLINE Floats absolute(Floats x) { return (Floats)((Ints)x & 0x7fffffff); }
INLINE Floats signed_as(Floats x, Floats y) { return (Floats)((Bits)x | ((Bits)y & 0x80000000u)); }

/* `mask` is the result of a comparison. */
INLINE Floats pick(Ints mask, Floats yes, Floats no) {
    return (Floats)((mask & (Ints)yes) | (~mask & (Ints)no));
}

/* Both pass a NaN on. */
INLINE Floats larger(Floats a, Floats b) { return pick((a > b) | (a != a), a, b); }
INLINE Floats smaller(Floats a, Floats b) { return pick((a < b) | (a != a), a, b); }

INLINE void copy(Lane *to, const Lane *from, Int count) {
    Int i = 0;
    for (; i + LANES <= count; i += LANES) *(Ints *)(to + i) = *(const Ints *)(from + i);
    for (int width = LANES / 2; width; width /= 2)
        if (count & width) __builtin_memcpy(to + i, from + i, 4 * (unsigned)width), i += width;
}
