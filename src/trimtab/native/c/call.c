/* The one way into Python: it shields the host from the call, and the call from the host. */
#include "internal.h"

#include <fenv.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

static pid_t process;

void flush(void) {
    /* Python is in no state to run in a forked child, nor under a signal handler that interrupted
     * it, nor after a host that owns it has finalised it. */
    if (getpid() == process && !this_thread()->in_call && Py_IsInitialized())
        call(NULL, "(s)", "flush");
}

static void flush_at_exit(void) {
    if (!exiting()) flush();
    begin_exit();
}

/* Exit runs its handlers last to first, and saving needs the globals that JAX has made so far. So
 * the handler goes to the front again after calls 1, 2, 4, 8 and so on. */
static void register_flush(void) {
    static atomic_ullong calls;
    const unsigned long long earlier = calls++;
    if (!earlier) process = getpid();
    if (!(earlier & (earlier + 1))) atexit(flush_at_exit);
}

static int fail_with_exception(void) {
    char message[1024];
    describe_exception(message, sizeof message);
    return fail(TRIMTAB_OTHER_ERROR, message);
}

/* The bridge answers (status, number, text), where the text is the message after a failure. */
static int read_answer(PyObject *answer, thread_state *thread, long long *number) {
    int status;
    long long result;
    const char *text;
    if (!answer || !PyArg_ParseTuple(answer, "iLz", &status, &result, &text))
        return fail_with_exception();
    if (status != TRIMTAB_OK) return fail(status, text);
    if (text && !replace_text(&thread->json, text))
        return fail(TRIMTAB_OTHER_ERROR, "out of memory.");
    if (number) *number = result;
    return TRIMTAB_OK;
}

static int call_python(thread_state *thread, const usual_call *usual, long long *number,
                       const char *format, va_list list) {
    const char *why_not;
    const bridge *python = start_python(&why_not);
    if (!python) return fail(TRIMTAB_STARTUP_ERROR, why_not);
    if (!Py_IsInitialized()) return fail(TRIMTAB_STARTUP_ERROR, "the host has finalised Python.");

    /* A thread keeps its Python state until it ends, or JAX would set it up anew on every call. */
    if (python_is_ours() && !PyGILState_GetThisThreadState()) {
        PyGILState_Ensure();
        thread->python = PyEval_SaveThread();
    }
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *error = NULL;
    int status = TRIMTAB_OK;
    if (!usual || !take_shortcut(python->shortcuts, usual, &error) || error) {
        PyObject *arguments =
            error ? Py_BuildValue("(sN)", "raise", error) : Py_VaBuildValue(format, list);
        PyObject *answer = arguments ? PyObject_Call(python->serve, arguments, NULL) : NULL;
        status = read_answer(answer, thread, number);
        Py_XDECREF(answer);
        Py_XDECREF(arguments);
    }
    PyGILState_Release(gil);
    register_flush();
    return status;
}

int call_usual(const usual_call *usual, long long *number, const char *format, ...) {
    thread_state *thread = this_thread();
    if (thread->in_call)
        return fail(TRIMTAB_CONTRACT_ERROR,
                    "this thread is already inside a Trimtab call. In a signal handler, set a "
                    "flag, and make the call from the main loop.");
    thread->in_call = true;

    /* NumPy and XLA need floating-point traps off and rounding to nearest. Threads inherit these
     * settings, and every worker thread is started under this guard. */
    fenv_t host;
    fegetenv(&host);
    fesetenv(FE_DFL_ENV);

    va_list list;
    va_start(list, format);
    int status = call_python(thread, usual, number, format, list);
    va_end(list);

    fesetenv(&host);
    thread->in_call = false;
    return status;
}
