/* A host with traps, handlers, a locale and threads of its own, which must all survive. It ends
 * without destroying its agent. */
#define _GNU_SOURCE
#include <fenv.h>
#include <locale.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

enum { THREADS = 4, STEPS = 25, TRAPS = FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW };
static trimtab_agent *agent;

static void on_signal(int number) { (void)number; }

static void check_floating_point(void) {
    CHECK(fegetround() == FE_UPWARD);
    CHECK(fetestexcept(FE_ALL_EXCEPT & ~FE_INEXACT) == FE_UNDERFLOW);
#ifdef __x86_64__ /* Most ARM cores cannot trap. */
    CHECK(fegetexcept() == TRAPS);
#endif
}

static void *create(void *config) {
    OK(trimtab_agent_create(&agent, config, NULL, TRIMTAB_NO_COMM, 0));
    check_floating_point();
    return NULL;
}

/* One episode of a stream of this thread's own, in which each step earns 1. */
static void *play(void *id) {
    double state[3] = {0, 0, 0}, push[2], reward = 1;
    bool last;
    trimtab_array obs = trimtab_tensor(state, TRIMTAB_FLOAT64, 2, (int64_t[]){1, 3}),
                  action = trimtab_tensor(push, TRIMTAB_FLOAT64, 2, (int64_t[]){1, 2}),
                  rewards = trimtab_vector(&reward, TRIMTAB_FLOAT64, 1),
                  truncated = trimtab_scalar(&last, TRIMTAB_BOOL),
                  ids = trimtab_vector(id, TRIMTAB_INT32, 1);
    CHECK(strcmp(trimtab_last_error(), "") == 0);
    char key[32];
    sprintf(key, "key of thread %d", *(int32_t *)id);
    REFUSED(trimtab_agent_get(agent, key, &rewards), TRIMTAB_CONTRACT_ERROR, key);
    for (int step = 1; step <= STEPS; step++) {
        OK(trimtab_agent_act(agent, &obs, &action, &ids));
        state[0] = push[0];
        last = step == STEPS;
        OK(trimtab_agent_observe(agent, &obs, &rewards, NULL, &truncated, &ids, NULL));
    }
    CHECK(strstr(trimtab_last_error(), key));
    check_floating_point();
    return NULL;
}

static void run_threads(int32_t first_id) {
    pthread_t threads[THREADS];
    int32_t ids[THREADS];
    for (int i = 0; i < THREADS; i++) {
        ids[i] = first_id + i;
        CHECK(pthread_create(&threads[i], NULL, play, &ids[i]) == 0);
    }
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
}

/* The networks overflow, in JAX's worker threads too, and the host must not trap. */
static void diverge(const char *config) {
    enum { STREAMS = 512 };
    static float state[STREAMS][3], push[STREAMS][2], reward[STREAMS];
    trimtab_array obs = trimtab_tensor(state, TRIMTAB_FLOAT32, 2, (int64_t[]){STREAMS, 3}),
                  action = trimtab_tensor(push, TRIMTAB_FLOAT32, 2, (int64_t[]){STREAMS, 2}),
                  rewards = trimtab_vector(reward, TRIMTAB_FLOAT32, STREAMS);
    trimtab_agent *doomed;
    const char *wide = "{run: null, algorithm: {critic: null, batch_size: 4096, hidden: [64, 64]}}";
    OK(trimtab_agent_create(&doomed, config, wide, TRIMTAB_NO_COMM, 0));
    for (int i = 0; i < STREAMS; i++) reward[i] = 3e38f;
    int status = TRIMTAB_OK;
    for (int step = 0; step < 500 && status == TRIMTAB_OK; step++) {
        OK(trimtab_agent_act(doomed, &obs, &action, NULL));
        status = trimtab_agent_observe(doomed, &obs, &rewards, NULL, NULL, NULL, NULL);
    }
    CHECK(status == TRIMTAB_DIVERGED_ERROR);
    state[7][2] = NAN;
    REFUSED(trimtab_agent_predict(doomed, &obs, &action, NULL, 0), TRIMTAB_CONTRACT_ERROR, "[7, 2]");
    OK(trimtab_agent_destroy(doomed));
}

static void misuse(const char *config) {
    trimtab_agent *none = NULL;
    trimtab_policy *policy;
    double state[3] = {0, 0, 0}, push[2];
    trimtab_array obs = trimtab_vector(state, TRIMTAB_FLOAT64, 3),
                  action = trimtab_vector(push, TRIMTAB_FLOAT64, 2);
    const int contract = TRIMTAB_CONTRACT_ERROR;
    REFUSED(trimtab_agent_create(NULL, config, NULL, TRIMTAB_NO_COMM, 0), contract, "null pointer");
    REFUSED(trimtab_agent_create(&none, NULL, NULL, TRIMTAB_NO_COMM, 0), contract, "name of a file");
    REFUSED(trimtab_agent_create(&none, "\xff.yaml", NULL, TRIMTAB_NO_COMM, 0),
            TRIMTAB_CONFIG_ERROR, "no such config file");
    CHECK(none == NULL);
    REFUSED(trimtab_agent_act(none, &obs, &action, NULL), contract, "has not been created");
    REFUSED(trimtab_agent_act(agent, NULL, &action, NULL), contract, "observation");
    REFUSED(trimtab_agent_get_json(agent, "config", NULL), contract, "null pointer");
    REFUSED(trimtab_agent_predict(agent, &obs, &action, NULL, TRIMTAB_ALLOW_CODE), contract, "flags");
    OK(trimtab_agent_policy(agent, &policy));
    REFUSED(trimtab_agent_abandon((trimtab_agent *)policy, NULL), contract, "never existed");
    OK(trimtab_policy_destroy(policy));
    REFUSED(trimtab_policy_act(policy, &obs, &action, NULL, NULL, 0), contract, "destroyed");
    REFUSED(trimtab_policy_destroy(policy), contract, "destroyed");
    OK(trimtab_agent_destroy(NULL));

    state[0] = 50; /* outside its bounds: the test looks for the warning */
    OK(trimtab_agent_predict(agent, &obs, &action, NULL, 0));
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    void (*handlers[NSIG])(int) = {0};
    struct sigaction found;
    signal(SIGTERM, on_signal);
    signal(SIGINT, SIG_DFL);
    for (int number = 1; number < NSIG; number++)
        if (sigaction(number, NULL, &found) == 0) handlers[number] = found.sa_handler;
    fesetround(FE_UPWARD);
    feraiseexcept(FE_UNDERFLOW);
    feenableexcept(TRAPS);

    /* The thread that starts the library is gone before the others call. */
    pthread_t starter;
    CHECK(pthread_create(&starter, NULL, create, argv[1]) == 0);
    pthread_join(starter, NULL);
    run_threads(0);
    run_threads(THREADS);
    misuse(argv[1]);
    diverge(argv[1]);

    int64_t steps, updates;
    trimtab_array count = trimtab_scalar(&steps, TRIMTAB_INT64);
    OK(trimtab_agent_get(agent, "steps", &count));
    count.data = &updates;
    OK(trimtab_agent_get(agent, "updates", &count));
    CHECK(steps == 2 * THREADS * STEPS && updates > 0);
    OK(trimtab_agent_save(agent, "host.tt", NULL, TRIMTAB_WITHOUT_STORE));

    check_floating_point();
    CHECK(strcmp(setlocale(LC_ALL, NULL), "C") == 0);
    for (int number = 1; number < NSIG; number++)
        if (sigaction(number, NULL, &found) == 0) CHECK(handlers[number] == found.sa_handler);

    /* A child that exits must not write the parent's log. */
    pid_t child = fork();
    if (child == 0) exit(0);
    CHECK(waitpid(child, NULL, 0) == child);
    return 0;
}
