/* Functions of vectors, each within a few units in the last place. */

INLINE Floats polynomial(Floats x, const float *highest_first, int count) {
    Floats sum = each(highest_first[0]);
    for (int i = 1; i < count; i++) sum = sum * x + highest_first[i];
    return sum;
}

#define POLYNOMIAL(x, ...) \
    polynomial(x, (const float[]){__VA_ARGS__}, sizeof((float[]){__VA_ARGS__}) / sizeof(float))

INLINE Floats root(Floats x) {
    for (int i = 0; i < LANES; i++) x[i] = __builtin_sqrtf(x[i]);
    return x;
}

/* For |x| up to ln 2 / 2. */
INLINE Floats small_expm1(Floats x) {
    return x * POLYNOMIAL(x, 1 / 5040.f, 1 / 720.f, 1 / 120.f, 1 / 24.f, 1 / 6.f, 0.5f, 1);
}

/* With x as n ln 2 + rest, gives e^rest - 1. */
INLINE Floats reduced(Floats x, Bits *n) {
    /* Adding 1.5 * 2^23 rounds to an integer, and leaves that in the low bits. */
    const Floats shifted = x * 1.44269504f + 12582912.f, whole = shifted - 12582912.f;
    *n = (Bits)shifted - 0x4b400000u;
    return small_expm1(x - whole * 0.693359375f + whole * 2.12194440e-4f);
}

INLINE Floats power_of_2(Bits n) { return (Floats)((n + 127) << 23); }

INLINE Floats exponential(Floats x) {
    Bits n;
    const Floats rest = reduced(pick(x < -104, each(-104), pick(x > 89, each(89), x)), &n);
    const Bits half = (Bits)((Ints)n >> 1); /* 2^n alone may not be a float. */
    return (1 + rest) * power_of_2(half) * power_of_2(n - half);
}

INLINE Floats exponential_less_1(Floats x) {
    return pick(absolute(x) < 0.34f, small_expm1(x), exponential(x) - 1);
}

INLINE Floats logarithm(Floats x) {
    /* x is m * 2^n, with m between the roots of 1/2 and 2. */
    const Ints n = (Ints)((Bits)x - 0x3f3504f3u) >> 23;
    const Floats m = (Floats)((Bits)x - ((Bits)n << 23)), s = (m - 1) / (m + 1);
    const Floats y = s * POLYNOMIAL(s * s, 2 / 9.f, 2 / 7.f, 2 / 5.f, 2 / 3.f, 2) +
                     __builtin_convertvector(n, Floats) * 0.693147181f;
    const Floats beyond = pick(x == 0, each(-INFINITE), pick(x < 0, each(__builtin_nanf("")), x));
    return pick((x > 0) & (x < INFINITE), y, beyond);
}

/* The quotient makes up for the rounding of 1 + x. */
INLINE Floats logarithm_of_1_plus(Floats x) {
    const Floats sum = 1 + x;
    return pick((sum == 1) | (x == INFINITE), x, logarithm(sum) * (x / (sum - 1)));
}

INLINE Floats hyperbolic_tangent(Floats x) {
    Bits n;
    const Floats size = absolute(x), rest = reduced(2 * pick(size > 10, each(10), size), &n);
    const Floats e = power_of_2(n) * rest + (power_of_2(n) - 1);
    return signed_as(e / (e + 2), x);
}

/* The coefficients are those of Press et al., Numerical Recipes, section 6.2. */
INLINE Floats complementary_error(Floats x) {
    const Floats t = 1 / (1 + absolute(x) / 2);
    const Floats fit = POLYNOMIAL(t, 0.17087277f, -0.82215223f, 1.48851587f, -1.13520398f,
                                  0.27886807f, -0.18628806f, 0.09678418f, 0.37409196f, 1.00002368f,
                                  -1.26551223f);
    const Floats tail = t * exponential(fit - x * x);
    return pick(x < 0, 2 - tail, tail);
}

INLINE Floats error_function(Floats x) {
    const Floats series = POLYNOMIAL(x * x, -1 / 1320.f, 1 / 216.f, -1 / 42.f, 0.1f, -1 / 3.f, 1);
    const Floats large = signed_as(1 - complementary_error(absolute(x)), x);
    return pick(absolute(x) < 0.5f, 1.12837917f * x * series, large);
}

/* The coefficients are those of Giles (2010), Approximating the erfinv function. */
INLINE Floats inverse_error(Floats x) {
    const Floats w = -logarithm((1 - x) * (1 + x));
    const Floats centre = POLYNOMIAL(w - 2.5f, 2.81022636e-08f, 3.43273939e-07f, -3.5233877e-06f,
                                     -4.39150654e-06f, 0.00021858087f, -0.00125372503f,
                                     -0.00417768164f, 0.246640727f, 1.50140941f);
    const Floats tail = POLYNOMIAL(root(w) - 3, -0.000200214257f, 0.000100950558f, 0.00134934322f,
                                   -0.00367342844f, 0.00573950773f, -0.0076224613f, 0.00943887047f,
                                   1.00167406f, 2.83297682f);
    return x * pick(w < 5, centre, pick(w == INFINITE, w, tail));
}

/* It saturates, and NaN gives 0. */
INLINE Ints truncated(Floats x) {
    const Floats within = pick(absolute(x) < 2147483648.f, x, each(0));
    return __builtin_convertvector(within, Ints) | ((x >= 2147483648.f) & 0x7fffffff) |
           ((x <= -2147483648.f) & (-0x7fffffff - 1));
}
