/* The public calls. Each hands its arguments to the Python method of the same name, in
 * trimtab.native.calls, and all checking is done there: under MPI, only that side can tell the
 * other ranks of a refusal.
 *
 * A handle is a serial number in the guise of a pointer, so a stale one is refused, not followed.
 */
#include "internal.h"

#define ADDRESS(pointer) ((unsigned long long)(uintptr_t)(pointer))
#define HANDLE(number) ((void *)(uintptr_t)(number))

static unsigned long long array(const trimtab_array *view) {
    return absent(view) ? 0 : ADDRESS(view);
}

static int open_agent(const char *how, trimtab_agent **agent, const char *path,
                      const char *overrides, int comm, int solver_comm, int flags) {
    long long handle, saves = false;
    int status = call(&handle, "(sKyyiii)", how, ADDRESS(agent), path, overrides, comm, flags,
                      solver_comm);
    if (status != TRIMTAB_OK) return status;
    *agent = HANDLE(handle);
    call(&saves, "(sL)", "saves", handle);
    if (saves) save_on_signals();
    return TRIMTAB_OK;
}

int trimtab_agent_create(trimtab_agent **agent, const char *config_path, const char *overrides,
                         int comm, int flags) {
    return open_agent("agent_create", agent, config_path, overrides, comm, TRIMTAB_NO_COMM, flags);
}

int trimtab_agent_create_with_solver(trimtab_agent **agent, const char *config_path,
                                     const char *overrides, int comm, int solver_comm, int flags) {
    return open_agent("agent_create", agent, config_path, overrides, comm, solver_comm, flags);
}

int trimtab_agent_load(trimtab_agent **agent, const char *path, const char *overrides, int comm,
                       int flags) {
    return open_agent("agent_load", agent, path, overrides, comm, TRIMTAB_NO_COMM, flags);
}

int trimtab_agent_load_with_solver(trimtab_agent **agent, const char *path, const char *overrides,
                                   int comm, int solver_comm, int flags) {
    return open_agent("agent_load", agent, path, overrides, comm, solver_comm, flags);
}

int trimtab_agent_connect(trimtab_agent **agent, const char *folder, double timeout,
                          int solver_comm, int flags) {
    long long handle;
    int status = call(&handle, "(sKydii)", "agent_connect", ADDRESS(agent), folder, timeout,
                      solver_comm, flags);
    if (status == TRIMTAB_OK) *agent = HANDLE(handle);
    return status;
}

int trimtab_agent_done(trimtab_agent *agent, int *done) {
    long long is_done;
    int status = call(&is_done, "(sKK)", "agent_done", ADDRESS(agent), ADDRESS(done));
    if (status == TRIMTAB_OK) *done = (int)is_done;
    return status;
}

int trimtab_agent_save(trimtab_agent *agent, const char *path, const char *metadata, int flags) {
    return call(NULL, "(sKyyi)", "agent_save", ADDRESS(agent), path, metadata, flags);
}

/* A global C++ object may be destroyed after JAX's own globals are, so at exit nothing is freed. */
static int destroy(const char *how, const void *handle) {
    if (handle && !exiting()) return call(NULL, "(sK)", how, ADDRESS(handle));
    if (handle) flush();
    return TRIMTAB_OK;
}

int trimtab_agent_destroy(trimtab_agent *agent) { return destroy("agent_destroy", agent); }

int trimtab_agent_act(trimtab_agent *agent, const trimtab_array *obs, const trimtab_array *action,
                      const trimtab_array *ids) {
    usual_call usual = {AGENT_ACT, agent, {obs}, action};
    return call_usual(absent(ids) ? &usual : NULL, NULL, "(sKKKK)", "agent_act", ADDRESS(agent),
                      array(obs), array(action), array(ids));
}

int trimtab_agent_observe(trimtab_agent *agent, const trimtab_array *obs,
                          const trimtab_array *reward, const trimtab_array *terminated,
                          const trimtab_array *truncated, const trimtab_array *ids,
                          const trimtab_array *action) {
    return trimtab_agent_observe_with_cost(agent, obs, reward, NULL, terminated, truncated, ids,
                                           action);
}

int trimtab_agent_observe_with_cost(trimtab_agent *agent, const trimtab_array *obs,
                                    const trimtab_array *reward, const trimtab_array *cost,
                                    const trimtab_array *terminated,
                                    const trimtab_array *truncated, const trimtab_array *ids,
                                    const trimtab_array *action) {
    usual_call usual = {AGENT_OBSERVE, agent, {obs, reward, terminated, truncated}, NULL};
    return call_usual(absent(ids) && absent(action) && absent(cost) ? &usual : NULL, NULL,
                      "(sKKKKKKKK)", "agent_observe", ADDRESS(agent), array(obs), array(reward),
                      array(terminated), array(truncated), array(ids), array(action), array(cost));
}

int trimtab_agent_ramp(trimtab_agent *agent, double share, const trimtab_array *value,
                       const char *shape, const trimtab_array *ids) {
    return call(NULL, "(sKdKyK)", "agent_ramp", ADDRESS(agent), share, array(value), shape,
                array(ids));
}

/* Absent `ids` mean every stream, so here and in `reset` Python takes a closer look at them. */
int trimtab_agent_abandon(trimtab_agent *agent, const trimtab_array *ids) {
    return call(NULL, "(sKK)", "agent_abandon", ADDRESS(agent), ADDRESS(ids));
}

int trimtab_agent_add(trimtab_agent *agent, const trimtab_array *obs, const trimtab_array *action,
                      const trimtab_array *reward, const trimtab_array *next_obs,
                      const trimtab_array *terminated, const trimtab_array *truncated,
                      const trimtab_array *ids) {
    return trimtab_agent_add_with_cost(agent, obs, action, reward, NULL, next_obs, terminated,
                                       truncated, ids);
}

int trimtab_agent_add_with_cost(trimtab_agent *agent, const trimtab_array *obs,
                                const trimtab_array *action, const trimtab_array *reward,
                                const trimtab_array *cost, const trimtab_array *next_obs,
                                const trimtab_array *terminated, const trimtab_array *truncated,
                                const trimtab_array *ids) {
    return call(NULL, "(sKKKKKKKKK)", "agent_add", ADDRESS(agent), array(obs), array(action),
                array(reward), array(next_obs), array(terminated), array(truncated), array(ids),
                array(cost));
}

int trimtab_agent_add_store(trimtab_agent *agent, trimtab_agent *source) {
    return call(NULL, "(sKK)", "agent_add_store", ADDRESS(agent), ADDRESS(source));
}

int trimtab_agent_update(trimtab_agent *agent, int force, int *learned) {
    long long ran;
    int status = call(&ran, "(sKi)", "agent_update", ADDRESS(agent), force);
    if (status == TRIMTAB_OK && learned) *learned = (int)ran;
    return status;
}

int trimtab_agent_predict(trimtab_agent *agent, const trimtab_array *obs,
                          const trimtab_array *action, const int64_t *seed, int flags) {
    trimtab_array scalar = trimtab_scalar(seed, TRIMTAB_INT64);
    return call(NULL, "(sKKKKi)", "agent_predict", ADDRESS(agent), array(obs), array(action),
                ADDRESS(seed ? &scalar : NULL), flags);
}

int trimtab_agent_value(trimtab_agent *agent, const trimtab_array *obs, const trimtab_array *value,
                        const trimtab_array *action, int flags) {
    return call(NULL, "(sKKKKi)", "agent_value", ADDRESS(agent), array(obs), array(value),
                array(action), flags);
}

int trimtab_agent_action_values(trimtab_agent *agent, const trimtab_array *obs,
                                const trimtab_array *values, int flags) {
    return call(NULL, "(sKKKi)", "agent_action_values", ADDRESS(agent), array(obs),
                array(values), flags);
}

int trimtab_agent_get(trimtab_agent *agent, const char *key, const trimtab_array *value) {
    return call(NULL, "(sKyK)", "agent_get", ADDRESS(agent), key, array(value));
}

static int get_json(const char *how, const void *handle, const char *key, const char **json) {
    int status = call(NULL, "(sKyK)", how, ADDRESS(handle), key, ADDRESS(json));
    if (status == TRIMTAB_OK) *json = this_thread()->json;
    return status;
}

int trimtab_agent_get_json(trimtab_agent *agent, const char *key, const char **json) {
    return get_json("agent_get_json", agent, key, json);
}

int trimtab_agent_policy(trimtab_agent *agent, trimtab_policy **policy) {
    long long handle;
    int status = call(&handle, "(sKK)", "agent_policy", ADDRESS(agent), ADDRESS(policy));
    if (status == TRIMTAB_OK) *policy = HANDLE(handle);
    return status;
}

int trimtab_policy_load(trimtab_policy **policy, const char *path, const char *overrides,
                        int flags) {
    long long handle;
    int status = call(&handle, "(sKyyi)", "policy_load", ADDRESS(policy), path, overrides, flags);
    if (status == TRIMTAB_OK) *policy = HANDLE(handle);
    return status;
}

int trimtab_policy_save(trimtab_policy *policy, const char *path) {
    return call(NULL, "(sKy)", "policy_save", ADDRESS(policy), path);
}

int trimtab_policy_destroy(trimtab_policy *policy) { return destroy("policy_destroy", policy); }

int trimtab_policy_act(trimtab_policy *policy, const trimtab_array *obs,
                       const trimtab_array *action, const trimtab_array *ids, const int64_t *seed,
                       int flags) {
    trimtab_array scalar = trimtab_scalar(seed, TRIMTAB_INT64);
    usual_call usual = {POLICY_ACT, policy, {obs}, action};
    return call_usual(absent(ids) && !seed && !flags ? &usual : NULL, NULL, "(sKKKKKi)",
                      "policy_act", ADDRESS(policy), array(obs), array(action), array(ids),
                      ADDRESS(seed ? &scalar : NULL), flags);
}

int trimtab_policy_ramp(trimtab_policy *policy, double share, const trimtab_array *value,
                        const char *shape, const trimtab_array *ids) {
    return call(NULL, "(sKdKyK)", "policy_ramp", ADDRESS(policy), share, array(value), shape,
                array(ids));
}

int trimtab_policy_unfamiliar(trimtab_policy *policy, const trimtab_array *obs,
                              const trimtab_array *flags) {
    return call(NULL, "(sKKK)", "policy_unfamiliar", ADDRESS(policy), array(obs), array(flags));
}

int trimtab_policy_reset(trimtab_policy *policy, const trimtab_array *ids) {
    return call(NULL, "(sKK)", "policy_reset", ADDRESS(policy), ADDRESS(ids));
}

int trimtab_policy_get(trimtab_policy *policy, const char *key, const trimtab_array *value) {
    return call(NULL, "(sKyK)", "policy_get", ADDRESS(policy), key, array(value));
}

int trimtab_policy_get_json(trimtab_policy *policy, const char *key, const char **json) {
    return get_json("policy_get_json", policy, key, json);
}
