/* Sums and maxima along one axis. */

enum { SUM, MAX, INT_SUM, INT_MAX, ARGMAX };

/* There are `results` of `terms` each. */
typedef struct {
    Int kind, results, result_stride, terms, term_stride;
} Reduction;

INLINE Ints combined(Ints a, Ints b, const int kind) {
    if (kind == SUM) return (Ints)((Floats)a + (Floats)b);
    if (kind == MAX) return (Ints)larger((Floats)a, (Floats)b);
    return kind == INT_SUM ? (Ints)((Bits)a + (Bits)b) : (Ints)pick(a > b, (Floats)a, (Floats)b);
}

INLINE Ints loaded(const Lane *x, Int stride, Int count, Ints others) {
    if (stride == 1 && count == LANES) return *(const Ints *)x;
#pragma GCC unroll 16
    for (Int i = 0; i < LANES; i++)
        if (i < count) others[i] = x[i * stride];
    return others;
}

#define SWAPPED(x, n)                                                                              \
    __builtin_shufflevector(x, x, n, 1 ^ n, 2 ^ n, 3 ^ n, 4 ^ n, 5 ^ n, 6 ^ n, 7 ^ n, 8 ^ n, 9 ^ n, \
                            10 ^ n, 11 ^ n, 12 ^ n, 13 ^ n, 14 ^ n, 15 ^ n)

INLINE void reduce_by(const Reduction *r, const Lane *x, Lane *y, const int kind) {
    const Ints none = kind == MAX ? (Ints)each(-INFINITE) : all(kind == INT_MAX ? -0x7fffffff - 1 : 0);
    const Int results = r->results, across = r->result_stride, terms = r->terms, along = r->term_stride;
    if (terms < LANES || (along != 1 && results > 1)) { /* A lane for each result. */
        for (Int i = 0; i < results; i += LANES) {
            const Int count = least(LANES, results - i);
            Ints total = none;
            for (Int k = 0; k < terms; k++)
                total = combined(total, loaded(x + i * across + k * along, across, count, none), kind);
            copy(y + i, (const Lane *)&total, count);
        }
        return;
    }
    for (Int i = 0; i < results; i++) {
        Ints total = none;
        Int k = 0;
        for (; along == 1 && k + 4 * LANES <= terms; k += 4 * LANES) {
            const Ints *four = (const Ints *)(x + i * across + k);
            const Ints halves[] = {combined(four[0], four[1], kind), combined(four[2], four[3], kind)};
            total = combined(total, combined(halves[0], halves[1], kind), kind);
        }
        for (; k < terms; k += LANES) {
            const Lane *run = x + i * across + k * along;
            total = combined(total, loaded(run, along, least(LANES, terms - k), none), kind);
        }
        total = combined(total, SWAPPED(total, 8), kind);
        total = combined(total, SWAPPED(total, 4), kind);
        total = combined(total, SWAPPED(total, 2), kind);
        y[i] = combined(total, SWAPPED(total, 1), kind)[0];
    }
}

/* The first NaN counts as the largest. */
static void argmax(const Reduction *r, const float *x, Lane *y) {
    for (Int i = 0; i < r->results; i++) {
        const float *row = x + i * r->result_stride;
        float most = *row;
        y[i] = 0;
        for (Int k = 1; k < r->terms && most == most; k++)
            if (!(row[k * r->term_stride] <= most)) most = row[k * r->term_stride], y[i] = (Lane)k;
    }
}

static void reduce(const Reduction *r, const Lane *x, Lane *y) {
    switch (r->kind) {
    case SUM: reduce_by(r, x, y, SUM); break;
    case MAX: reduce_by(r, x, y, MAX); break;
    case INT_SUM: reduce_by(r, x, y, INT_SUM); break;
    case INT_MAX: reduce_by(r, x, y, INT_MAX); break;
    default: argmax(r, (const float *)x, y);
    }
}
