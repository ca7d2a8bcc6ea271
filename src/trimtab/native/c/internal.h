/* What the library's own files share. None of it is exported. */
#ifndef TRIMTAB_INTERNAL_H
#define TRIMTAB_INTERNAL_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>

#include "trimtab.h"

/* thread.c: what each of the host's threads keeps between calls. */
typedef struct {
    char *error;
    char *json;
    PyThreadState *python; /* set if this library must free it when the thread ends */
    bool in_call;
} thread_state;

thread_state *this_thread(void);
bool replace_text(char **slot, const char *text);
int fail(int status, const char *message); /* sets the last error; returns `status` */
void begin_exit(void);
bool exiting(void);

/* python.c: the interpreter. */
typedef struct {
    PyObject *serve, *shortcuts;
} bridge; /* what trimtab.native.bridge.connect returns */

const bridge *start_python(const char **why_not); /* or NULL */
bool python_is_ours(void);
PyObject *take_exception(void);                   /* and clear it; needs the GIL */
void describe_exception(char *text, size_t size); /* likewise */

/* shortcut.c: calls that are like the last one. */
typedef struct {
    enum { AGENT_ACT, AGENT_OBSERVE, POLICY_ACT, USUAL_CALLS } which;
    const void *handle;
    const trimtab_array *inputs[4], *output;
} usual_call;

/* Whether the call was made. If it then failed, `error` gets the exception. Needs the GIL. */
bool take_shortcut(PyObject *shortcuts, const usual_call *usual, PyObject **error);

/* Fortran passes what is absent as zeros. */
static inline bool absent(const trimtab_array *view) {
    return !view || !(view->dtype || view->data);
}

/* call.c: the one way into Python. `format` is Py_BuildValue's, and starts with the name of the
 * call. A whole-number result goes to `number`, if given; a text to the thread's `json`. */
int call_usual(const usual_call *usual /* optional */, long long *number, const char *format, ...);
#define call(number, ...) call_usual(NULL, number, __VA_ARGS__)
void flush(void); /* writes the agents' last rows and checkpoints */

/* signals.c: from now on, save before any signal that the host has left at its default ends it. */
void save_on_signals(void);

#endif
