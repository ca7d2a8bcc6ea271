/* A client of the server in "run", which steps until the run is done. */
#include "check.h"

int main(void) {
    int32_t state = 0, choice;
    int done = 0;
    double one = 1;
    trimtab_array obs = trimtab_scalar(&state, TRIMTAB_INT32);
    trimtab_array action = trimtab_scalar(&choice, TRIMTAB_INT32);
    trimtab_array reward = trimtab_scalar(&one, TRIMTAB_FLOAT64);
    trimtab_agent *agent;
    OK(trimtab_agent_connect(&agent, "run", TRIMTAB_USUAL_TIMEOUT, TRIMTAB_NO_COMM, 0));
    if (trimtab_agent_done(agent, NULL) != TRIMTAB_CONTRACT_ERROR) return 1;
    while (!done) {
        OK(trimtab_agent_act(agent, &obs, &action, NULL));
        state++;
        OK(trimtab_agent_observe(agent, &obs, &reward, NULL, NULL, NULL, NULL));
        OK(trimtab_agent_done(agent, &done));
    }
    if (trimtab_agent_act(agent, &obs, &action, NULL) != TRIMTAB_FINISHED) return 2;
    OK(trimtab_agent_destroy(agent));
    return 0;
}
