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

thread_state *this_thread(void); /* NULL only if there is no memory for one */
bool replace_text(char **slot, const char *text);
int fail(int status, const char *message); /* sets the last error; returns `status` */

/* python.c: the interpreter. */
PyObject *start_python(const char **why_not); /* trimtab.native.bridge.serve, or NULL */
bool python_is_ours(void);
void describe_exception(char *text, size_t size); /* and clear it; needs the GIL */

/* call.c: the one way into Python. `format` is Py_BuildValue's, and starts with the name of the
 * call. A whole-number result goes to `number`, if given; a text to the thread's `json`. */
int call(long long *number, const char *format, ...);
bool exiting(void);

#endif
