/* Matrix products, for any strides. Each result is summed in the order of its terms. */

/* As many sums as the processor's registers hold. */
enum { TILE_ROWS = 6 };
#ifdef __AVX512F__
enum { TILE_VECTORS = 4 };
#else
enum { TILE_VECTORS = 1 };
#endif

enum { PLAIN, RELU, FLAGGED_RELU, MASKED };

/* `a` is [rows, terms] and `b` is [terms, columns]. The result is contiguous. */
typedef struct {
    Int rows, terms, columns, a_row, a_term, b_term, b_column, has_bias, epilogue;
} Product;

/* `flags` lie as `c` does. With a bias or an epilogue, the columns are whole vectors. */
typedef struct {
    const float *bias;
    float *c;
    Lane *flags;
} Ends;

#define EACH_SUM(...)                                                                 \
    _Pragma("GCC unroll 24") for (int n = 0; n < rows * vectors; n++) {               \
        const int i = n / vectors, j = n % vectors;                                   \
        __attribute__((unused)) const Int place = first + i * columns + j * LANES;    \
        Floats *const sum = &sums[i][j];                                              \
        __VA_ARGS__;                                                                  \
    }

INLINE void tile(const Product *p, const float *a, const float *b, Int b_term, Ends ends, Int first,
                 Int width, const int rows, const int vectors) {
    const Int terms = p->terms, a_row = p->a_row, a_term = p->a_term, columns = p->columns;
    Floats sums[TILE_ROWS][TILE_VECTORS];
    EACH_SUM(*sum = each(0))
    for (Int k = 0; k < terms; k++) {
#pragma GCC unroll 6
        for (int i = 0; i < rows; i++) {
            const float factor = a[i * a_row + k * a_term];
#pragma GCC unroll 4
            for (int j = 0; j < vectors; j++)
                sums[i][j] += factor * ((const Floats *)(b + k * b_term))[j];
        }
    }
    const Int epilogue = p->epilogue;
    if (p->has_bias) EACH_SUM(*sum += ((const Floats *)ends.bias)[j])
    if (epilogue == FLAGGED_RELU) EACH_SUM(*(Ints *)(ends.flags + place) = (*sum >= 0) & 1)
    if (epilogue == MASKED)
        EACH_SUM(*sum = pick(*(const Ints *)(ends.flags + place) != 0, *sum, each(0)))
    else if (epilogue != PLAIN)
        EACH_SUM(*sum = pick(*sum <= 0, each(0), *sum))
    EACH_SUM(if (j + 1 < vectors || width == vectors * LANES) *(Floats *)(ends.c + place) = *sum; else {
        const Floats last = *sum;
        copy((Lane *)ends.c + place, (const Lane *)&last, width % LANES);
    })
}

INLINE void panel(const Product *p, const float *a, const float *b, Int b_term, Ends ends, Int width,
                  const int vectors) {
    Int row = 0;
#define TILES(n)                         \
    for (; row + n <= p->rows; row += n) \
        tile(p, a + row * p->a_row, b, b_term, ends, row * p->columns, width, n, vectors);
    TILES(TILE_ROWS) TILES(4) TILES(2) TILES(1)
}

typedef float Four __attribute__((vector_size(16), aligned(4), may_alias));

#define IN_EACH_FOUR(x, y, a, b, c, d)                                                        \
    __builtin_shufflevector(x, y, a, b, c, d, a + 4, b + 4, c + 4, d + 4, a + 8, b + 8, c + 8, \
                            d + 8, a + 12, b + 12, c + 12, d + 12)
#define PAIRED(x, y) __builtin_shufflevector(x, y, 0, 1, 2, 3, 4, 5, 6, 7)

/* Four terms of a vector of columns, which lie along the terms. Those past `last` repeat it. */
INLINE void transpose(float *to, Int to_term, const float *from, Int from_column, Int last) {
    Floats x[4], pairs[4];
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) {
#define COLUMN(j) *(const Four *)(from + least(i + j, last) * from_column)
        x[i] = __builtin_shufflevector(PAIRED(COLUMN(0), COLUMN(4)), PAIRED(COLUMN(8), COLUMN(12)), 0,
                                       1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    }
    for (int i = 0; i < 2; i++) {
        pairs[i] = IN_EACH_FOUR(x[2 * i], x[2 * i + 1], 0, 16, 1, 17);
        pairs[i + 2] = IN_EACH_FOUR(x[2 * i], x[2 * i + 1], 2, 18, 3, 19);
    }
    for (int i = 0; i < 4; i += 2) {
        *(Floats *)(to + i * to_term) = IN_EACH_FOUR(pairs[i], pairs[i + 1], 0, 1, 16, 17);
        *(Floats *)(to + (i + 1) * to_term) = IN_EACH_FOUR(pairs[i], pairs[i + 1], 2, 3, 18, 19);
    }
}

/* `width` columns of `b`, as rows of whole vectors. */
static void pack(const Product *p, const float *b, Int width, Int padded, float *to) {
    const Int terms = p->terms, b_term = p->b_term, b_column = p->b_column;
    if (width < padded)
        for (Int k = 0; k < terms; k++) *(Floats *)(to + (k + 1) * padded - LANES) = each(0);
    if (b_column == 1) {
        for (Int k = 0; k < terms; k++)
            copy((Lane *)(to + k * padded), (const Lane *)(b + k * b_term), width);
        return;
    }
    const Int deep = b_term == 1 ? terms - terms % 4 : 0;
    for (Int j = 0; j < width; j += LANES)
        for (Int k = 0, last = width - 1 - j; k < deep; k += 4)
            transpose(to + k * padded + j, padded, b + j * b_column + k, b_column, last);
    for (Int k = deep; k < terms; k++)
        for (Int j = 0; j < width; j++) to[k * padded + j] = b[k * b_term + j * b_column];
}

static void product(const Product *p, const float *a, const float *b, Ends ends, float *scratch) {
    for (Int column = 0; column < p->columns; column += TILE_VECTORS * LANES) {
        const Ends moved = {ends.bias + column, ends.c + column, ends.flags + column};
        const Int width = least(TILE_VECTORS * LANES, p->columns - column);
        const Int vectors = (width + LANES - 1) / LANES;
        const float *own = b + column * p->b_column;
        Int b_term = p->b_term;
        /* Rows that lie far apart crowd each other out of the cache, if they are read often. */
        const int is_spread = b_term >= 8 * LANES && p->rows > 8 * TILE_ROWS;
        if (p->b_column != 1 || width % LANES || is_spread) {
            pack(p, own, width, b_term = vectors * LANES, scratch);
            own = scratch;
        }
#define PANEL(n) \
    if (n <= TILE_VECTORS && vectors == n) panel(p, a, own, b_term, moved, width, n);
        PANEL(1) PANEL(2) PANEL(3) PANEL(4)
    }
}
