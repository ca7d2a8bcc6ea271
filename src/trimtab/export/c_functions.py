"""The small functions that exported C is built from. A file gets only those that it calls."""

import re

_ADD_ROW = """\
/* Written four at a time, so that compilers vectorise it at -O2 whatever n is. */
static inline void add_{0}_row({0} *restrict sum, {0} x, const float *restrict row, size_t n) {{
    const size_t fours = n - n % 4;
    for (size_t j = 0; j < fours; j += 4) {{
        sum[j] += x * row[j];
        sum[j + 1] += x * row[j + 1];
        sum[j + 2] += x * row[j + 2];
        sum[j + 3] += x * row[j + 3];
    }}
    for (size_t j = fours; j < n; j++) sum[j] += x * row[j];
}}
"""

_FINITE = """\
/* Looks at the bits, since -ffast-math would remove a call of isfinite. */
static bool finite_{0}s(const {0} *x, size_t n) {{
    for (size_t i = 0; i < n; i++) {{
        uint{1}_t bits;
        memcpy(&bits, x + i, sizeof bits);
        if ((bits & {2}u) == {2}u) return false;
    }}
    return true;
}}
"""

# Each may call only those above it. Every activation passes a NaN on, for the last check to find.
FUNCTIONS = {
    "finite_floats": _FINITE.format("float", 32, "0x7f800000"),
    "finite_doubles": _FINITE.format("double", 64, "0x7ff0000000000000"),
    "add_float_row": _ADD_ROW.format("float"),
    "add_double_row": _ADD_ROW.format("double"),
    "outside": """\
static inline bool outside(int64_t x, int64_t low, int64_t high) { return x < low || x > high; }
""",
    "clamp": """\
static inline double clamp(double x, double low, double high) {
    return x < low ? low : x > high ? high : x;
}
""",
    "narrow": """\
/* To what one step can reach, less what rounding the action could add. */
static void narrow(double *low, double *high, double previous, double most, double rounding) {
    const double step = clamp(most - rounding * (fabs(previous) + most), 0, most);
    if (previous - step > *low) *low = previous - step;
    if (previous + step < *high) *high = previous + step;
}
""",
    "clip_of": "static inline float clip_of(float x) { return (float)clamp(x, -1, 1); }\n",
    "relu_of": "static inline float relu_of(float x) { return x < 0 ? 0 : x; }\n",
    "larger_of": """\
static inline float larger_of(float x, float y) { return x < y || y != y ? y : x; }
""",
    "index_of": """\
static inline size_t index_of(float x, size_t last) {
    return x > 0 ? (size_t)clamp(x, 0, (double)last) : 0;
}
""",
    "leaky_relu_of": """\
static inline float leaky_relu_of(float x) { return x < 0 ? 0.01f * x : x; }
""",
    "elu_of": "static inline float elu_of(float x) { return x < 0 ? expm1f(x) : x; }\n",
    "tanh_of": """\
/* Several times quicker than tanhf, and within 2e-7 of it. */
static inline float tanh_of(float x) {
    const float decay = expf(-2 * fabsf(x));
    return copysignf((1 - decay) / (1 + decay), x);
}
""",
    "silu_of": "static inline float silu_of(float x) { return x * (1 + tanh_of(x / 2)) / 2; }\n",
    "gelu_of": """\
static inline float gelu_of(float x) {
    return x * (1 + tanh_of(0.7978845608f * (x + 0.044715f * x * x * x))) / 2;
}
""",
    "standardize": """\
static void standardize(float *x, size_t n, double epsilon) {
    double mean = 0, variance = 0;
    for (size_t i = 0; i < n; i++) mean += x[i];
    mean /= (double)n;
    for (size_t i = 0; i < n; i++) variance += (x[i] - mean) * (x[i] - mean);
    const double scale = 1 / sqrt(variance / (double)n + epsilon);
    for (size_t i = 0; i < n; i++) x[i] = (float)((x[i] - mean) * scale);
}
""",
    "expectation_of": """\
/* The mean of the atoms under the softmax of the logits. */
static float expectation_of(const float *logits, const float *atoms, size_t n) {
    float highest = logits[0], mass = 0, sum = 0;
    for (size_t i = 1; i < n; i++) highest = logits[i] > highest ? logits[i] : highest;
    for (size_t i = 0; i < n; i++) {
        const float weight = expf(logits[i] - highest);
        mass += weight;
        sum += weight * atoms[i];
    }
    return sum / mass;
}
""",
    "best_of": """\
/* The first of the highest legal scores, or n if none is legal. With no mask, all are. */
static size_t best_of(const float *scores, const float *legal, size_t n) {
    size_t best = n;
    for (size_t i = 0; i < n; i++)
        if ((!legal || legal[i] != 0) && (best == n || scores[i] > scores[best])) best = i;
    return best;
}
""",
}


def functions_for(code: str) -> str:
    """The definitions of what `code` calls, directly or not."""
    needed = ""
    for name, definition in reversed(FUNCTIONS.items()):
        if re.search(rf"\b{name}\(", needed + code):
            needed = f"{definition}\n{needed}"
    return needed
