/* Runs a program that `encoding.py` has written. That has checked the bounds of every view, and
   this checks the length of each array and clamps every computed index. */

#include "vectors.h"

#include "functions.h"
#include "map.h"
#include "product.h"
#include "reduce.h"

enum { MAP, PRODUCT, REDUCE, TAKE, PUT, JUMP };
enum { VIEWS = 5 };

typedef struct {
    Int code, views[VIEWS], numbers[12];
} Instruction;

typedef struct {
    Int instructions, steps, views; /* Where each table starts, in words. */
    Int count, arrays, outputs;     /* The last arrays are written to, and so is the first. */
    Int bytes[];                    /* The least that each array must have. */
} Program;

static void take(const Lane *from, const Lane *places, Lane *to, Int count, Int run, Int last) {
    for (Int i = 0; i < count; i++)
        copy(to + i * run, from + (places[i] < 0 ? 0 : least(places[i], last)), run);
}

/* What would fall outside is dropped. */
static void put(const Lane *from, const Lane *places, Lane *to, Int count, Int run, Int last, Int adds) {
    for (Int i = 0; i < count; i++) {
        if (places[i] < 0 || places[i] > last) continue;
        if (adds)
            ((float *)to)[places[i]] += ((const float *)from)[i];
        else
            copy(to + places[i], from + i * run, run);
    }
}

static void execute(const Program *program, Lane *const *arrays) {
    const Int *words = (const Int *)program;
    const Instruction *instructions = (const Instruction *)(words + program->instructions);
    const Step *steps = (const Step *)(words + program->steps);
    const View *views = (const View *)(words + program->views);
    Lane *scratch = arrays[0];
    for (Int next = 0; next < program->count;) {
        const Instruction *now = instructions + next++;
        const Int *n = now->numbers;
        Lane *at[VIEWS];
        for (int i = 0; i < VIEWS; i++)
            at[i] = arrays[views[now->views[i]].array] + views[now->views[i]].offset;
        switch (now->code) {
        case MAP: map(n[0], steps + n[1], steps + n[2], steps + n[3], views, arrays, scratch); break;
        case PRODUCT: {
            const Product p = {n[3], n[4], n[5], n[6], n[7], n[8], n[9], n[10], n[11]};
            Lane **rest = at + 2 + p.has_bias; /* Flags come before the result if they are read. */
            const int is_masked = p.epilogue == MASKED;
            Ends ends = {(float *)at[2], (float *)rest[is_masked], rest[!is_masked]};
            for (Int i = 0; i < n[0]; i++, ends.c += p.rows * p.columns)
                product(&p, (float *)at[0] + i * n[1], (float *)at[1] + i * n[2], ends, (float *)scratch);
            break;
        }
        case REDUCE: {
            const Reduction r = {n[2], n[3], n[4], n[5], n[6]};
            for (Int i = 0; i < n[0]; i++) reduce(&r, at[0] + i * n[1], at[1] + i * r.results);
            break;
        }
        case TAKE: take(at[0], at[1], at[2], n[0], n[1], n[2]); break;
        case PUT: put(at[0], at[1], at[2], n[0], n[1], n[2], n[3]); break;
        case JUMP: next = *at[0] == n[1] ? next : n[0]; break;
        }
    }
}

/* Denormal numbers are flushed, as in XLA, and a host's traps are off meanwhile. */
#ifdef __x86_64__
#define USUAL_MODE 0x9fc0
static Int exchange_mode(Int mode) {
    const Int before = __builtin_ia32_stmxcsr();
    __builtin_ia32_ldmxcsr((unsigned)mode);
    return before;
}
#else
#define USUAL_MODE (1 << 24)
static Int exchange_mode(Int mode) {
    Int before;
    __asm__ volatile("mrs %0, fpcr\n\tmsr fpcr, %1" : "=&r"(before) : "r"(mode) : "memory");
    return before;
}
#endif

/* These few declarations are of Python's stable ABI, so no headers are needed to build this. */
typedef struct {
    void *data, *object;
    __PTRDIFF_TYPE__ bytes, item_size;
    int is_read_only, rank;
    void *format, *shape, *strides, *suboffsets, *internal;
} Buffer;
typedef struct {
    const char *name;
    void *(*call)(void *self, void *const *arguments, __PTRDIFF_TYPE__ count);
    int flags;
    const char *doc;
} Method;
enum { FASTCALL = 0x80 };
extern void *PyCFunction_NewEx(const Method *method, void *self, void *module);
extern void *PyBool_FromLong(long flag);
extern int PyObject_GetBuffer(void *object, Buffer *buffer, int is_writable);
extern void PyBuffer_Release(Buffer *buffer);
extern void PyErr_Clear(void);
extern void *PyEval_SaveThread(void);
extern void PyEval_RestoreThread(void *state);

#define NAME(name, kind, result) " " #name
#define PUBLIC __attribute__((visibility("default")))

PUBLIC const char *trimtab_steps(void) { return "load store" ON_VECTORS(NAME) ON_LANES(NAME); }

static int hold(void *object, Buffer *buffer, int is_written) {
    if (!PyObject_GetBuffer(object, buffer, is_written)) return 1;
    PyErr_Clear();
    return 0;
}

/* Of a program's words and then its arrays. False, with nothing done, unless each of those is
   contiguous and long enough. */
static void *run(__attribute__((unused)) void *self, void *const *arguments, __PTRDIFF_TYPE__ count) {
    Buffer buffers[count + 1];
    Lane *arrays[count + 1];
    if (!count || !hold(arguments[0], buffers, 0)) return PyBool_FromLong(0);
    const Program *program = buffers[0].data;
    Int held = 0;
    int fits = count == program->arrays + 1;
    for (; fits && held < program->arrays; held++) {
        Buffer *buffer = buffers + held + 1;
        const int is_written = !held || held >= program->arrays - program->outputs;
        if (!(fits = hold(arguments[held + 1], buffer, is_written))) break;
        arrays[held] = buffer->data;
        fits = buffer->bytes >= program->bytes[held] && (Int)buffer->data % 4 == 0;
    }
    if (fits) {
        void *thread = PyEval_SaveThread();
        const Int mode = exchange_mode(USUAL_MODE);
        execute(program, arrays);
        exchange_mode(mode);
        PyEval_RestoreThread(thread);
    }
    while (held >= 0) PyBuffer_Release(buffers + held--);
    return PyBool_FromLong(fits);
}

/* `run` as a function of Python's own, which is called several times faster than one of ctypes. */
PUBLIC void *trimtab_runner(void) {
    static const Method method = {"run", run, FASTCALL, 0};
    return PyCFunction_NewEx(&method, 0, 0);
}
