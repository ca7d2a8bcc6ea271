/* What each of the host's threads keeps between calls, and its release when the thread ends. */
#include "internal.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static pthread_once_t key_once = PTHREAD_ONCE_INIT;
static pthread_key_t key;
static bool have_key;
static _Thread_local thread_state state;
static atomic_bool exit_has_begun;

void begin_exit(void) { exit_has_begun = true; }

bool exiting(void) { return exit_has_begun; }

static void release(void *unused) {
    (void)unused;
    /* Python's own record of this thread may be gone already, and then a leak is the safe way. */
    if (state.python && !exiting() && PyGILState_GetThisThreadState() == state.python) {
        PyEval_RestoreThread(state.python);
        PyGILState_Release(PyGILState_UNLOCKED);
    }
    free(state.error);
    free(state.json);
    state = (thread_state){0};
}

static void make_key(void) { have_key = pthread_key_create(&key, release) == 0; }

thread_state *this_thread(void) {
    pthread_once(&key_once, make_key);
    if (have_key) pthread_setspecific(key, &state); /* so that `release` is called */
    return &state;
}

bool replace_text(char **slot, const char *text) {
    free(*slot);
    return (*slot = strdup(text)) != NULL;
}

int fail(int status, const char *message) {
    replace_text(&this_thread()->error, message);
    return status;
}

const char *trimtab_last_error(void) { return state.error ? state.error : ""; }
