/* Two groups of ranks, each with an agent of its own on a communicator that it then frees. */
#include <mpi.h>

#include "check.h"

int main(int argc, char **argv) {
    int rank, learned = 0;
    MPI_Comm group;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, rank == 0, rank, &group);

    trimtab_agent *agent;
    REFUSED(trimtab_agent_create(rank == 1 ? NULL : &agent, rank ? argv[1] : NULL, NULL,
                                 MPI_Comm_c2f(group), 0),
            TRIMTAB_CONTRACT_ERROR, rank ? "null pointer" : "name of a file");
    OK(trimtab_agent_create(&agent, argv[1], "run: null", MPI_Comm_c2f(group), 0));
    MPI_Comm_free(&group);

    float reward = 1;
    int64_t field[3][2] = {{0}}, choice, steps;
    trimtab_array obs = trimtab_tensor(field, TRIMTAB_INT64, 2, (int64_t[]){3, 2}),
                  action = trimtab_scalar(&choice, TRIMTAB_INT64),
                  rewards = trimtab_scalar(&reward, TRIMTAB_FLOAT32),
                  count = trimtab_scalar(&steps, TRIMTAB_INT64);
    for (int step = 0; step < 3; step++) {
        OK(trimtab_agent_act(agent, &obs, &action, NULL));
        OK(trimtab_agent_observe(agent, &obs, &rewards, NULL, NULL, NULL, NULL));
    }
    OK(trimtab_agent_update(agent, 0, &learned));
    OK(trimtab_agent_get(agent, "steps", &count));
    CHECK(steps == (rank == 0 ? 3 : 6) && learned);
    OK(trimtab_agent_destroy(agent));
    return MPI_Finalize();
}
