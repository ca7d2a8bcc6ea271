/* A chain of operations on each entry. It runs a block at a time, in registers that stay in the
   first cache, so only the chain's inputs and results pass through memory. */

enum { BLOCK = 256, MOST_AXES = 6, MOST_REGISTERS = 128 };

/* Strided entries of an array, counted in C order. */
typedef struct {
    Int array, offset, rank, sizes[MOST_AXES], strides[MOST_AXES];
} View;

/* All but `code` number a register, except that `b` of a load or a store numbers a view. */
typedef struct {
    Int code, to, a, b, c;
} Step;

/* Python reads the names from this list. Each has the kind of its operands, and its result.
   Those before sqrt are so quick that their loops are unrolled. */
#define ON_VECTORS(X)                                                \
    X(add, Floats, a + b)                                            \
    X(sub, Floats, a - b)                                            \
    X(mul, Floats, a * b)                                            \
    X(mul_add, Floats, a * b + c)                                    \
    X(mul_sub, Floats, c - a * b)                                    \
    X(is_finite, Floats, (absolute(a) < INFINITE) & 1)               \
    X(div, Floats, a / b)                                            \
    X(max, Floats, larger(a, b))                                     \
    X(min, Floats, smaller(a, b))                                    \
    X(lt, Floats, (a < b) & 1)                                       \
    X(le, Floats, (a <= b) & 1)                                      \
    X(eq, Floats, (a == b) & 1)                                      \
    X(to_int, Floats, truncated(a))                                  \
    X(from_int, Ints, __builtin_convertvector(a, Floats))            \
    X(from_unsigned, Bits, __builtin_convertvector(a, Floats))       \
    X(int_add, Bits, a + b)                                          \
    X(int_sub, Bits, a - b)                                          \
    X(int_mul, Bits, a * b)                                          \
    X(int_lt, Ints, (a < b) & 1)                                     \
    X(int_eq, Ints, (a == b) & 1)                                    \
    X(and, Bits, a & b)                                              \
    X(or, Bits, a | b)                                               \
    X(xor, Bits, a ^ b)                                              \
    X(shift_left, Bits, (a << (b & 31)) & (Bits)(b < 32))            \
    X(shift_right_logical, Bits, (a >> (b & 31)) & (Bits)(b < 32))   \
    X(where, Ints, pick(a != 0, (Floats)b, (Floats)c))               \
    X(sqrt, Floats, root(a))                                         \
    X(exp, Floats, exponential(a))                                   \
    X(expm1, Floats, exponential_less_1(a))                          \
    X(log, Floats, logarithm(a))                                     \
    X(log1p, Floats, logarithm_of_1_plus(a))                         \
    X(tanh, Floats, hyperbolic_tangent(a))                           \
    X(erf, Floats, error_function(a))                                \
    X(erfc, Floats, complementary_error(a))                          \
    X(erf_inv, Floats, inverse_error(a))

/* These are rare, or are of single numbers. */
#define ON_LANES(X)                                                  \
    X(pow, Floats, __builtin_powf(a, b))                             \
    X(rem, Floats, __builtin_fmodf(a, b))                            \
    X(floor, Floats, __builtin_floorf(a))                            \
    X(round, Floats, __builtin_rintf(a))                             \
    X(sin, Floats, __builtin_sinf(a))                                \
    X(cos, Floats, __builtin_cosf(a))                                \
    X(atan, Floats, __builtin_atanf(a))                              \
    X(sinh, Floats, __builtin_sinhf(a))                              \
    X(asinh, Floats, __builtin_asinhf(a))                            \
    X(atanh, Floats, __builtin_atanhf(a))                            \
    X(int_div, Ints, b ? (Lane)((Int)a / b) : -1)                    \
    X(int_rem, Ints, b ? (Lane)((Int)a % b) : a)                     \
    X(unsigned_div, Bits, b ? a / b : ~0u)                           \
    X(unsigned_rem, Bits, b ? a % b : a)

#define CODE(name, kind, result) STEP_##name,
enum { STEP_load, STEP_store, ON_VECTORS(CODE) ON_LANES(CODE) };

/* Between a register and `count` entries of a view, from entry `first` on. */
INLINE void transfer(Lane *lanes, Lane *base, const View *view, Int first, Int count, int stores) {
    const Int last = view->rank - 1, size = view->sizes[last], stride = view->strides[last];
    Int at[MOST_AXES];
    for (Int axis = last; axis > 0; axis--) {
        at[axis] = first % view->sizes[axis];
        first /= view->sizes[axis];
        base += at[axis] * view->strides[axis];
    }
    base += (at[0] = first) * view->strides[0];
    for (Int start = at[last];; start = 0) {
        const Int run = least(size - start, count);
        if (stride == 1)
            stores ? copy(base, lanes, run) : copy(lanes, base, run);
        else if (stores)
            for (Int i = 0; i < run; i++) base[i * stride] = lanes[i];
        else if (stride == 0) /* A register has a spare vector for what this writes too far. */
            for (Int i = 0; i < run; i += LANES) *(Ints *)(lanes + i) = all(*base);
        else
            for (Int i = 0; i < run; i++) lanes[i] = base[i * stride];
        if (!(count -= run)) return;
        lanes += run;
        Int axis = last - 1, move = view->strides[axis] - start * stride;
        while (++at[axis] == view->sizes[axis]) {
            at[axis] = 0;
            move += view->strides[axis - 1] - view->sizes[axis] * view->strides[axis];
            axis--;
        }
        base += move;
    }
}

INLINE int has_stride(const View *view, Int stride) {
    return view->rank == 1 && view->strides[0] == stride;
}

#define VECTOR_CASE(name, kind, result)                                                          \
    case STEP_##name:                                                                            \
        if (vectors == BLOCK / LANES && STEP_##name < STEP_sqrt) {                               \
            _Pragma("GCC unroll 16") for (Int i = 0; i < BLOCK / LANES; i++) ONE(kind, result)   \
        } else {                                                                                 \
            for (Int i = 0; i < vectors; i++) ONE(kind, result)                                  \
        }                                                                                        \
        break;

#define ONE(kind, result)                                                                        \
    {                                                                                            \
        __attribute__((unused)) const kind a = (kind)x[i], b = (kind)y[i], c = (kind)z[i];       \
        to[i] = (Ints)(result);                                                                  \
    }

#define LANE_CASE(name, kind, result)                                                            \
    case STEP_##name:                                                                            \
        for (Int i = 0; i < count; i++) {                                                        \
            typedef __typeof__((kind){0}[0]) Entry;                                              \
            __attribute__((unused)) const Entry a = ((const Entry *)x)[i], b = ((const Entry *)y)[i]; \
            ((Entry *)to)[i] = result;                                                           \
        }                                                                                        \
        break;

/* The steps before `repeated` load what is the same in every block, and so keeps its register. */
static void map(Int size, const Step *steps, const Step *repeated, const Step *end,
                const View *views, Lane *const *arrays, Lane *scratch) {
    const Ints *registers[MOST_REGISTERS]; /* One may point straight into an array. */
    for (Int first = 0; first < size; first += BLOCK, steps = repeated) {
        const Int count = least(BLOCK, size - first), vectors = (count + LANES - 1) / LANES;
        const int is_whole = count % LANES == 0;
        for (const Step *step = steps; step < end; step++) {
            Ints *to = (Ints *)(scratch + step->to * (BLOCK + LANES));
            if (step->code <= STEP_store) {
                const View *view = views + step->b;
                Lane *base = arrays[view->array] + view->offset;
                if (step->code == STEP_store) {
                    Lane *from = (Lane *)registers[step->a];
                    if (!has_stride(view, 1))
                        transfer(from, base, view, first, count, 1);
                    else if (from != base + first)
                        copy(base + first, from, count);
                    continue;
                }
                if (has_stride(view, 0)) {
                    const Ints same = all(*base);
                    for (Int i = 0; i < vectors; i++) to[i] = same;
                } else if (has_stride(view, 1) && is_whole) {
                    to = (Ints *)(base + first);
                } else {
                    transfer((Lane *)to, base, view, first, count, 0);
                }
            } else {
                const Step *next = step + 1;
                if (is_whole && next < end && next->code == STEP_store && next->a == step->to &&
                    has_stride(views + next->b, 1))
                    to = (Ints *)(arrays[views[next->b].array] + views[next->b].offset + first);
                const Ints *x = registers[step->a], *y = registers[step->b], *z = registers[step->c];
                switch (step->code) {
                    ON_VECTORS(VECTOR_CASE)
                    ON_LANES(LANE_CASE)
                }
            }
            registers[step->to] = to;
        }
    }
}
