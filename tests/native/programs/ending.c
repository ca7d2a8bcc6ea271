/* A host that takes seven steps and never destroys its agent. argv[1] says what it does then:
 *   return  it ends normally
 *   handle  it gets SIGTERM, for which it has a handler of its own, and ends normally
 *   slow    it is killed, after a last step that was slow
 *   NUMBER  it gets that signal, and its step never ends. Ranks go on calling `update`. */
#define _GNU_SOURCE
#include <fenv.h>
#include <signal.h>
#include <unistd.h>

#include "check.h"
#ifdef WITH_MPI
#include <mpi.h>
#endif

static volatile sig_atomic_t handled;
static void handle(int number) { handled = number; }

int main(int argc, char **argv) {
    int comm = TRIMTAB_NO_COMM;
#ifdef WITH_MPI
    MPI_Init(&argc, &argv);
    comm = MPI_Comm_c2f(MPI_COMM_WORLD);
#endif
    CHECK(argc == 2);
    const int number = atoi(argv[1]), slow = !strcmp(argv[1], "slow");
    if (number) signal(number, SIG_DFL); /* whatever the tests were started with */
    if (!strcmp(argv[1], "handle")) signal(SIGTERM, handle);
    feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW);

    int32_t state = 0, choice, one = 1;
    trimtab_array obs = trimtab_scalar(&state, TRIMTAB_INT32);
    trimtab_array action = trimtab_scalar(&choice, TRIMTAB_INT32);
    trimtab_array reward = trimtab_scalar(&one, TRIMTAB_INT32);
    trimtab_array ended = trimtab_scalar(&one, TRIMTAB_DTYPE('b', 4));
    trimtab_agent *agent;
    OK(trimtab_agent_create(&agent, "agent.yaml", NULL, comm, 0));
    for (int step = 1; step <= 7; step++) {
        OK(trimtab_agent_act(agent, &obs, &action, NULL));
        if (slow && step == 7) sleep(2);
        OK(trimtab_agent_observe(agent, &obs, &reward, &ended, NULL, NULL, NULL));
        if (step < 7 || slow) OK(trimtab_agent_update(agent, 0, NULL));
    }
    OK(trimtab_agent_act(agent, &obs, &action, NULL));

    if (slow) raise(SIGKILL);
    if (!strcmp(argv[1], "handle")) CHECK(!raise(SIGTERM) && handled == SIGTERM);
    if (number) raise(number);
    while (number) {
        usleep(10000);
        if (comm != TRIMTAB_NO_COMM) OK(trimtab_agent_update(agent, 0, NULL));
    }
#ifdef WITH_MPI
    MPI_Finalize();
#endif
    return 0;
}
