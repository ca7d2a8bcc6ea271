/* Matrix products, for any strides. Each result is summed in the order of its terms. */

/* As many sums as the processor's registers hold. */
enum { TILE_ROWS = 6 };
#ifdef __AVX512F__
enum { TILE_VECTORS = 4 };
#else
enum { TILE_VECTORS = 1 };
#endif

/* `a` is [rows, terms] and `b` is [terms, columns]. The result is contiguous. */
typedef struct {
    Int rows, terms, columns, a_row, a_term, b_term, b_column;
} Product;

INLINE void tile(const Product *p, const float *a, const float *b, Int b_term, float *c, Int width,
                 const int rows, const int vectors) {
    const Int terms = p->terms, a_row = p->a_row, a_term = p->a_term;
    Floats sums[TILE_ROWS][TILE_VECTORS];
#pragma GCC unroll 24
    for (int i = 0; i < rows * vectors; i++) sums[i / vectors][i % vectors] = each(0);
    for (Int k = 0; k < terms; k++) {
#pragma GCC unroll 6
        for (int i = 0; i < rows; i++) {
            const float factor = a[i * a_row + k * a_term];
#pragma GCC unroll 4
            for (int j = 0; j < vectors; j++)
                sums[i][j] += factor * ((const Floats *)(b + k * b_term))[j];
        }
    }
#pragma GCC unroll 24
    for (int n = 0; n < rows * vectors; n++) {
        const int i = n / vectors, j = n % vectors;
        float *place = c + i * p->columns + j * LANES;
        if (j + 1 < vectors || width == vectors * LANES) {
            *(Floats *)place = sums[i][j];
        } else {
            const Floats last = sums[i][j];
            copy((Lane *)place, (const Lane *)&last, width % LANES);
        }
    }
}

INLINE void panel(const Product *p, const float *a, const float *b, Int b_term, float *c, Int width,
                  const int vectors) {
    Int row = 0;
#define TILES(n)                         \
    for (; row + n <= p->rows; row += n) \
        tile(p, a + row * p->a_row, b, b_term, c + row * p->columns, width, n, vectors);
    TILES(TILE_ROWS) TILES(4) TILES(2) TILES(1)
}

typedef float Four __attribute__((vector_size(16), aligned(4), may_alias));

/* Four columns of four terms each, which lie along the terms. */
INLINE void transpose(float *to, Int to_term, const float *from, Int from_column) {
    Four x[4], pairs[4];
    for (int i = 0; i < 4; i++) x[i] = *(const Four *)(from + i * from_column);
    for (int i = 0; i < 2; i++) {
        pairs[i] = __builtin_shufflevector(x[2 * i], x[2 * i + 1], 0, 4, 1, 5);
        pairs[i + 2] = __builtin_shufflevector(x[2 * i], x[2 * i + 1], 2, 6, 3, 7);
    }
    for (int i = 0; i < 4; i += 2) {
        *(Four *)(to + i * to_term) = __builtin_shufflevector(pairs[i], pairs[i + 1], 0, 1, 4, 5);
        *(Four *)(to + (i + 1) * to_term) =
            __builtin_shufflevector(pairs[i], pairs[i + 1], 2, 3, 6, 7);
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
    const Int wide = b_term == 1 ? width - width % 4 : 0, deep = terms - terms % 4;
    for (Int j = 0; j < wide; j += 4)
        for (Int k = 0; k < deep; k += 4)
            transpose(to + k * padded + j, padded, b + j * b_column + k, b_column);
    for (Int j = 0; j < width; j++)
        for (Int k = j < wide ? deep : 0; k < terms; k++)
            to[k * padded + j] = b[k * b_term + j * b_column];
}

static void product(const Product *p, const float *a, const float *b, float *c, float *scratch) {
    for (Int column = 0; column < p->columns; column += TILE_VECTORS * LANES) {
        const Int width = least(TILE_VECTORS * LANES, p->columns - column);
        const Int vectors = (width + LANES - 1) / LANES;
        const float *own = b + column * p->b_column;
        Int b_term = p->b_term;
        /* Rows that lie far apart crowd each other out of the cache, if they are read often. */
        const int is_spread = b_term > 2 * TILE_VECTORS * LANES && p->rows > 8 * TILE_ROWS;
        if (p->b_column != 1 || width % LANES || is_spread) {
            pack(p, own, width, b_term = vectors * LANES, scratch);
            own = scratch;
        }
#define PANEL(n) \
    if (n <= TILE_VECTORS && vectors == n) panel(p, a, own, b_term, c + column, width, n);
        PANEL(1) PANEL(2) PANEL(3) PANEL(4)
    }
}
