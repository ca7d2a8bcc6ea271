// RLtools on its own Pendulum, for speed_runners.py, which defines the names that start with WORK_.

#include <rl_tools/operations/cpu_mux.h>
// Each of RLtools' headers needs those before it.
#include <rl_tools/nn/optimizers/adam/instance/operations_generic.h>
#include <rl_tools/nn/operations_cpu_mux.h>
#include <rl_tools/nn/layers/sample_and_squash/operations_generic.h>
#include <rl_tools/nn/layers/standardize/operations_generic.h>
#include <rl_tools/nn_models/mlp_unconditional_stddev/operations_generic.h>
#include <rl_tools/nn_models/mlp/operations_generic.h>
#include <rl_tools/nn_models/sequential/operations_generic.h>
#include <rl_tools/nn/optimizers/adam/operations_generic.h>
#include <rl_tools/rl/environments/pendulum/operations_cpu.h>
#include <rl_tools/rl/algorithms/ppo/loop/core/config.h>
#include <rl_tools/rl/algorithms/ppo/loop/core/operations_generic.h>
#include <rl_tools/rl/algorithms/sac/loop/core/config.h>
#include <rl_tools/rl/algorithms/sac/loop/core/operations_generic.h>

namespace rlt = rl_tools;
using Device = rlt::devices::DEVICE_FACTORY<>;
using Index = Device::index_t;
using Types = rlt::numeric_types::Policy<float>;
using Generator = Device::SPEC::RANDOM::ENGINE<>;
using Pendulum =
    rlt::rl::environments::Pendulum<rlt::rl::environments::pendulum::Specification<float, Index>>;

// Its defaults are the workloads' in all else: two layers of 64, Adam at 0.001, τ, λ and the clip.
#ifdef WORK_SAC
namespace algorithm = rlt::rl::algorithms::sac;
struct Settings : algorithm::loop::core::DefaultParameters<Types, Index, Pendulum> {
    struct SAC_PARAMETERS : algorithm::DefaultParameters<Types, Index> {
        static constexpr Index ACTOR_BATCH_SIZE = WORK_BATCH, CRITIC_BATCH_SIZE = WORK_BATCH;
    };
    static constexpr Index STEP_LIMIT = WORK_STEPS, REPLAY_BUFFER_CAP = WORK_STEPS;
};
#else
namespace algorithm = rlt::rl::algorithms::ppo;
struct Settings : algorithm::loop::core::DefaultParameters<Types, Index, Pendulum> {
    struct PPO_PARAMETERS : algorithm::DefaultParameters<Types, Index, WORK_BATCH> {
        static constexpr float GAMMA = WORK_GAMMA, ACTION_ENTROPY_COEFFICIENT = 0;
        static constexpr Index N_EPOCHS = WORK_EPOCHS;
    };
    static constexpr auto ACTOR_ACTIVATION_FUNCTION = rlt::nn::activation_functions::TANH;
    static constexpr auto CRITIC_ACTIVATION_FUNCTION = ACTOR_ACTIVATION_FUNCTION;
    static constexpr Index BATCH_SIZE = WORK_BATCH, EPISODE_STEP_LIMIT = 200;
    static constexpr Index N_ENVIRONMENTS = WORK_COPIES, ON_POLICY_RUNNER_STEPS_PER_ENV = WORK_DEPTH;
    // It makes one rollout more than its limit.
    static constexpr Index STEP_LIMIT = WORK_STEPS / (WORK_COPIES * WORK_DEPTH) - 1;
};
#endif

using Config = algorithm::loop::core::Config<Types, Index, Generator, Pendulum, Settings>;
using Trained = Config::NN::ACTOR_TYPE::CHANGE_BATCH_SIZE<Index, 1>;
using Actor = Trained::CHANGE_CAPABILITY<rlt::nn::capability::Forward<>>;
template <Index size>
using Row = rlt::Tensor<rlt::tensor::Specification<float, Index, rlt::tensor::Shape<Index, 1, size>, false>>;

static Device device;
static Config::State<Config> loop;
static Actor actor;
static Actor::State<> memory;
static Actor::Buffer<> buffer;

// Returns the rounds that it made: steps of SAC, or rollouts of PPO.
extern "C" int train(int seed) {
    rlt::malloc(device, loop);
    rlt::init(device, loop, seed);
    while (!rlt::step(device, loop)) {}
    rlt::malloc(device, actor);
    rlt::malloc(device, memory);
    rlt::malloc(device, buffer);
    rlt::copy(device, device, rlt::get_actor(loop), actor);
    return loop.step;
}

// The greedy action, as a share of the largest torque.
extern "C" float act(const float *observed) {
    Row<3> observation;
    Row<1> action;
    for (Index i = 0; i < 3; i++) rlt::set(device, observation, observed[i], 0, i);
    rlt::evaluate_step(device, actor, observation, memory, action, buffer, loop.rng,
                       rlt::Mode<rlt::mode::Evaluation<>>{});
    return rlt::get(device, action, 0, 0);
}
