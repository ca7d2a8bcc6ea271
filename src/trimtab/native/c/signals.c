/* A signal that would end the process at once waits for the agents' last checkpoints.
 *
 * A handler cannot run Python, and the host's next call may be minutes away. So the handler wakes a
 * thread of the library's, which saves and then lets the signal have its effect. */
#include "internal.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

static const int ENDINGS[] = {SIGHUP, SIGINT, SIGPIPE, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU};

static pthread_once_t watch_once = PTHREAD_ONCE_INIT;
static int wake[2];
static pid_t process;
static volatile sig_atomic_t caught;

static void end_by(int number) {
    signal(number, SIG_DFL);
    kill(getpid(), number);
}

static bool handled_by(int number, void (*handler)(int)) {
    struct sigaction action;
    return !sigaction(number, NULL, &action) && action.sa_handler == handler;
}

static void on_signal(int number) {
    const int saved_errno = errno;
    /* If the host has set a handler since, and that one calls this, the host decides. */
    if (handled_by(number, on_signal)) {
        /* A forked child has nothing to save, and a second Ctrl-C does not want to wait. */
        const bool at_once = getpid() != process || (caught && number == SIGINT);
        if (at_once || (!caught && write(wake[1], &number, sizeof number) < 0)) end_by(number);
        caught = true;
    }
    errno = saved_errno;
}

static void *watch(void *unused) {
    int number;
    ssize_t got;
    do got = read(wake[0], &number, sizeof number);
    while (got < 0 && errno == EINTR);
    if (got == sizeof number) {
        if (!exiting()) call(NULL, "(s)", "stop");
        end_by(number);
    }
    return unused;
}

static void start_watching(void) {
    pthread_t watcher;
    if (pipe(wake) || pthread_create(&watcher, NULL, watch, NULL)) return;
    pthread_detach(watcher);
    fcntl(wake[0], F_SETFD, FD_CLOEXEC);
    fcntl(wake[1], F_SETFD, FD_CLOEXEC);
    process = getpid();

    struct sigaction ours = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    sigemptyset(&ours.sa_mask);
    for (size_t i = 0; i < sizeof ENDINGS / sizeof *ENDINGS; i++)
        if (handled_by(ENDINGS[i], SIG_DFL)) sigaction(ENDINGS[i], &ours, NULL);
}

void save_on_signals(void) { pthread_once(&watch_once, start_watching); }
