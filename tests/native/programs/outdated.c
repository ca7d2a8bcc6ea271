/* For a library that cannot start: every call says so, and the host goes on. */
#include "check.h"

int main(void) {
    trimtab_agent *agent = NULL;
    CHECK(trimtab_agent_create(&agent, "a.yaml", NULL, TRIMTAB_NO_COMM, 0) == TRIMTAB_STARTUP_ERROR);
    CHECK(trimtab_agent_abandon(agent, NULL) == TRIMTAB_STARTUP_ERROR);
    puts(trimtab_last_error());
    return 0;
}
