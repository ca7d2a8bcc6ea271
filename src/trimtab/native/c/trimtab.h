/* Trimtab from C99 and C++: reinforcement learning inside a loop that you own.
 *
 *     trimtab_agent *agent;
 *     trimtab_array obs = trimtab_vector(state, TRIMTAB_FLOAT64, 4);
 *     trimtab_array action = trimtab_scalar(&push, TRIMTAB_INT32);
 *     if (trimtab_agent_create(&agent, "agent.yaml", NULL, TRIMTAB_NO_COMM, 0) ||
 *         trimtab_agent_act(agent, &obs, &action, NULL))
 *         fprintf(stderr, "%s\n", trimtab_last_error());
 *
 * Each call means what the Python method of the same name means. A refused call changes nothing,
 * outputs included. Any thread may call; calls on one handle take turns. No pointer is kept after
 * a call returns.
 */
#ifndef TRIMTAB_H
#define TRIMTAB_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#if defined(__GNUC__)
#define TRIMTAB_API __attribute__((visibility("default")))
#else
#define TRIMTAB_API
#endif

/* ---- Status: what every call on an agent or a policy returns ---- */

enum {
    TRIMTAB_OK = 0,
    TRIMTAB_CONTRACT_ERROR = 1,   /* wrong data, call order or handle */
    TRIMTAB_CONFIG_ERROR = 2,     /* a setting is unknown or cannot work */
    TRIMTAB_CHECKPOINT_ERROR = 3, /* a checkpoint cannot be written or read */
    TRIMTAB_DIVERGED_ERROR = 4,   /* learning diverged; the last good weights are intact */
    TRIMTAB_STARTUP_ERROR = 5,    /* the library's Python environment cannot be started */
    TRIMTAB_OTHER_ERROR = 6,      /* anything else, such as a lack of memory */
    TRIMTAB_CONNECT_ERROR = 7,    /* no server has answered in time */
    TRIMTAB_FINISHED = 8          /* the served run is done, and gives no more actions */
};

/* Why this thread's latest failed call failed; "" if none has. Valid until the next one fails. */
TRIMTAB_API const char *trimtab_last_error(void);

/* ---- Arrays ---- */

/* A dtype is a letter for the kind and the size in bytes. Booleans may be 1, 2, 4 or 8 bytes. */
#define TRIMTAB_DTYPE(kind, bytes) ((kind) * 256 + (bytes))
enum {
    TRIMTAB_BOOL = TRIMTAB_DTYPE('b', 1),
    TRIMTAB_INT8 = TRIMTAB_DTYPE('i', 1),
    TRIMTAB_INT16 = TRIMTAB_DTYPE('i', 2),
    TRIMTAB_INT32 = TRIMTAB_DTYPE('i', 4),
    TRIMTAB_INT64 = TRIMTAB_DTYPE('i', 8),
    TRIMTAB_UINT8 = TRIMTAB_DTYPE('u', 1),
    TRIMTAB_UINT16 = TRIMTAB_DTYPE('u', 2),
    TRIMTAB_UINT32 = TRIMTAB_DTYPE('u', 4),
    TRIMTAB_UINT64 = TRIMTAB_DTYPE('u', 8),
    TRIMTAB_FLOAT16 = TRIMTAB_DTYPE('f', 2),
    TRIMTAB_FLOAT32 = TRIMTAB_DTYPE('f', 4),
    TRIMTAB_FLOAT64 = TRIMTAB_DTYPE('f', 8),
    TRIMTAB_COMPLEX64 = TRIMTAB_DTYPE('c', 8),
    TRIMTAB_COMPLEX128 = TRIMTAB_DTYPE('c', 16),
    TRIMTAB_GROUP = TRIMTAB_DTYPE('g', 0) /* see trimtab_group */
};

#define TRIMTAB_MAX_RANK 15
#define TRIMTAB_MAX_NAME 200

/* A view of your memory. One that is all zeros means "absent", as a NULL pointer does. */
typedef struct trimtab_array {
    void *data;
    int32_t dtype;
    int32_t rank;
    int64_t shape[TRIMTAB_MAX_RANK];   /* the axes that count streams come first */
    int64_t strides[TRIMTAB_MAX_RANK]; /* in bytes, of either sign; all 0 for packed C order */
    char name[TRIMTAB_MAX_NAME];       /* in a group, the leaf's path: "sensors/pressure", "1/0" */
} trimtab_array;

/* Packed arrays. Set `strides` afterwards for any other layout. */
TRIMTAB_API trimtab_array trimtab_scalar(const void *data, int dtype);
TRIMTAB_API trimtab_array trimtab_vector(const void *data, int dtype, int64_t length);
TRIMTAB_API trimtab_array trimtab_tensor(const void *data, int dtype, int rank,
                                         const int64_t *shape);

/* A dict or tuple value is a group with one named array for each leaf, in any order. The group
 * points at `members`, which must outlive it. */
TRIMTAB_API trimtab_array trimtab_named(const char *name, trimtab_array array);
TRIMTAB_API trimtab_array trimtab_group(const trimtab_array *members, int64_t count);

/* ---- Options ---- */

/* Combine flags with |, or pass 0. A call refuses those that it does not take. */
enum {
    TRIMTAB_SAMPLE = 1,        /* predict, policy_act: draw the action */
    TRIMTAB_HISTORY = 2,       /* predict, value, action_values: the last leading axis is time */
    TRIMTAB_WITHOUT_STORE = 4, /* agent_save: leave the stored transitions out */
    TRIMTAB_ALLOW_CODE = 8,    /* load: import the Python code that the file names */
    TRIMTAB_COLUMN_MAJOR = 16  /* create, load, connect: messages use Fortran's axis order and base */
};

/* `comm` is this, or MPI_Comm_c2f(your communicator). With a communicator, create, load, update,
 * save and destroy are collective. */
#define TRIMTAB_NO_COMM (-2147483647 - 1)

/* The ranks of a `solver_comm`, given in the same way, are one simulation. They make every call
 * but get, get_json and done together, and get the same results. Only its rank 0's inputs count. */

#define TRIMTAB_USUAL_TIMEOUT (-1.0) /* 600 seconds */

/* ---- Agents and policies. Arguments marked "optional" may be NULL. ---- */

typedef struct trimtab_agent trimtab_agent;
typedef struct trimtab_policy trimtab_policy;

/* `overrides` is YAML that changes the file's settings, such as "{seed: 3}". */
TRIMTAB_API int trimtab_agent_create(trimtab_agent **agent, const char *config_path,
                                     const char *overrides /* optional */, int comm, int flags);
TRIMTAB_API int trimtab_agent_load(trimtab_agent **agent, const char *path,
                                   const char *overrides /* optional */, int comm, int flags);
TRIMTAB_API int trimtab_agent_create_with_solver(trimtab_agent **agent, const char *config_path,
                                                 const char *overrides /* optional */, int comm,
                                                 int solver_comm, int flags);
TRIMTAB_API int trimtab_agent_load_with_solver(trimtab_agent **agent, const char *path,
                                               const char *overrides /* optional */, int comm,
                                               int solver_comm, int flags);
/* In place of create: be a client of the `trimtab serve` in `folder`, and wait up to `timeout`
 * seconds for it. A client has act, observe, abandon, ramp, predict, done, get and destroy. */
TRIMTAB_API int trimtab_agent_connect(trimtab_agent **agent, const char *folder, double timeout,
                                      int solver_comm, int flags);
/* `done` becomes 1 once the run has its steps, and otherwise 0. It never waits. */
TRIMTAB_API int trimtab_agent_done(trimtab_agent *agent, int *done);
TRIMTAB_API int trimtab_agent_save(trimtab_agent *agent, const char *path,
                                   const char *metadata /* optional JSON */, int flags);
/* Writes the last periodic checkpoint, and keeps the agent if that fails. Destroying NULL does
 * nothing. Any use of a destroyed handle is refused. */
TRIMTAB_API int trimtab_agent_destroy(trimtab_agent *agent);

/* Writes to the memory that `action` views. */
TRIMTAB_API int trimtab_agent_act(trimtab_agent *agent, const trimtab_array *obs,
                                  const trimtab_array *action,
                                  const trimtab_array *ids /* optional */);
/* An absent flag is false. `obs` may be absent if every stream has terminated. `action` is what
 * the actuator really did, if that differs from what `act` chose. */
TRIMTAB_API int trimtab_agent_observe(trimtab_agent *agent, const trimtab_array *obs,
                                      const trimtab_array *reward,
                                      const trimtab_array *terminated /* optional */,
                                      const trimtab_array *truncated /* optional */,
                                      const trimtab_array *ids /* optional */,
                                      const trimtab_array *action /* optional */);
/* The same with each stream's cost, which an agent with a cost_limit needs. */
TRIMTAB_API int trimtab_agent_observe_with_cost(trimtab_agent *agent, const trimtab_array *obs,
                                                const trimtab_array *reward,
                                                const trimtab_array *cost /* optional */,
                                                const trimtab_array *terminated /* optional */,
                                                const trimtab_array *truncated /* optional */,
                                                const trimtab_array *ids /* optional */,
                                                const trimtab_array *action /* optional */);
/* Writes the actuator's value at `share` of the way from the previous action to the present one.
 * `shape` is "linear", which is the default, "smooth" or "cosine". */
TRIMTAB_API int trimtab_agent_ramp(trimtab_agent *agent, double share, const trimtab_array *value,
                                   const char *shape /* optional */,
                                   const trimtab_array *ids /* optional */);
TRIMTAB_API int trimtab_agent_abandon(trimtab_agent *agent,
                                      const trimtab_array *ids /* optional */);
TRIMTAB_API int trimtab_agent_add(trimtab_agent *agent, const trimtab_array *obs,
                                  const trimtab_array *action, const trimtab_array *reward,
                                  const trimtab_array *next_obs,
                                  const trimtab_array *terminated /* optional */,
                                  const trimtab_array *truncated /* optional */,
                                  const trimtab_array *ids /* optional */);
TRIMTAB_API int trimtab_agent_add_with_cost(trimtab_agent *agent, const trimtab_array *obs,
                                            const trimtab_array *action,
                                            const trimtab_array *reward,
                                            const trimtab_array *cost /* optional */,
                                            const trimtab_array *next_obs,
                                            const trimtab_array *terminated /* optional */,
                                            const trimtab_array *truncated /* optional */,
                                            const trimtab_array *ids /* optional */);
/* Copies the transitions that `source` has stored. For a log in a file, see the config's `log`. */
TRIMTAB_API int trimtab_agent_add_store(trimtab_agent *agent, trimtab_agent *source);
/* `force` runs one round on what there is, due or not. `learned` becomes 1 if any learning ran. */
TRIMTAB_API int trimtab_agent_update(trimtab_agent *agent, int force, int *learned /* optional */);

/* These write to `action`, `value` and `values`, and store nothing. */
TRIMTAB_API int trimtab_agent_predict(trimtab_agent *agent, const trimtab_array *obs,
                                      const trimtab_array *action,
                                      const int64_t *seed /* optional */, int flags);
TRIMTAB_API int trimtab_agent_value(trimtab_agent *agent, const trimtab_array *obs,
                                    const trimtab_array *value,
                                    const trimtab_array *action /* optional */, int flags);
TRIMTAB_API int trimtab_agent_action_values(trimtab_agent *agent, const trimtab_array *obs,
                                            const trimtab_array *values, int flags);

/* `key` is "steps", "updates", "metrics", "config" or "metadata", or a path into one of them:
 * "config/algorithm/gamma", "metadata/solver_step". The first call writes a number or an array to
 * `value`. The second gives JSON, valid until this thread next asks for JSON. */
TRIMTAB_API int trimtab_agent_get(trimtab_agent *agent, const char *key,
                                  const trimtab_array *value);
TRIMTAB_API int trimtab_agent_get_json(trimtab_agent *agent, const char *key, const char **json);

/* A frozen copy, which outlives the agent. */
TRIMTAB_API int trimtab_agent_policy(trimtab_agent *agent, trimtab_policy **policy);
TRIMTAB_API int trimtab_policy_load(trimtab_policy **policy, const char *path,
                                    const char *overrides /* optional */, int flags);
TRIMTAB_API int trimtab_policy_save(trimtab_policy *policy, const char *path);
TRIMTAB_API int trimtab_policy_destroy(trimtab_policy *policy);
TRIMTAB_API int trimtab_policy_act(trimtab_policy *policy, const trimtab_array *obs,
                                   const trimtab_array *action,
                                   const trimtab_array *ids /* optional */,
                                   const int64_t *seed /* optional */, int flags);
TRIMTAB_API int trimtab_policy_ramp(trimtab_policy *policy, double share,
                                    const trimtab_array *value, const char *shape /* optional */,
                                    const trimtab_array *ids /* optional */);
/* Writes a flag for each observation: whether a value is far outside its range in training. */
TRIMTAB_API int trimtab_policy_unfamiliar(trimtab_policy *policy, const trimtab_array *obs,
                                          const trimtab_array *flags);
TRIMTAB_API int trimtab_policy_reset(trimtab_policy *policy,
                                     const trimtab_array *ids /* optional */);
/* As the agent's, for "config" and "metadata". */
TRIMTAB_API int trimtab_policy_get(trimtab_policy *policy, const char *key,
                                   const trimtab_array *value);
TRIMTAB_API int trimtab_policy_get_json(trimtab_policy *policy, const char *key, const char **json);

#ifdef __cplusplus
}
#endif
#endif
