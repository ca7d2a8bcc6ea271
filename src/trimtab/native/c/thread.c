/* What each of the host's threads keeps between calls, and its release when the thread ends. */
#include "internal.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static pthread_once_t key_once = PTHREAD_ONCE_INIT;
static pthread_key_t key;
static bool have_key;
static atomic_bool exit_has_begun;

void begin_exit(void) { exit_has_begun = true; }

bool exiting(void) { return exit_has_begun; }

static void release(void *pointer) {
    thread_state *thread = pointer;
    /* Python's own record of this thread may be gone already, and then a leak is the safe way. */
    if (thread->python && !exiting() && PyGILState_GetThisThreadState() == thread->python) {
        PyEval_RestoreThread(thread->python);
        PyGILState_Release(PyGILState_UNLOCKED);
    }
    free(thread->error);
    free(thread->json);
    free(thread);
}

static void make_key(void) { have_key = pthread_key_create(&key, release) == 0; }

thread_state *this_thread(void) {
    pthread_once(&key_once, make_key);
    if (!have_key) return NULL;
    thread_state *thread = pthread_getspecific(key);
    if (!thread && (thread = calloc(1, sizeof *thread)) && pthread_setspecific(key, thread)) {
        free(thread);
        return NULL;
    }
    return thread;
}

bool replace_text(char **slot, const char *text) {
    free(*slot);
    return (*slot = strdup(text)) != NULL;
}

int fail(int status, const char *message) {
    thread_state *thread = this_thread();
    if (thread) replace_text(&thread->error, message);
    return status;
}

const char *trimtab_last_error(void) {
    thread_state *thread = this_thread();
    return !thread ? "out of memory." : thread->error ? thread->error : "";
}
