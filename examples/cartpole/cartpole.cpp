// Learns to balance a pole on a cart, in a simulation that knows nothing of Python.
// Usage: cartpole [CONFIG [STEPS]]
#include <trimtab.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <iostream>
#include <memory>
#include <random>
#include <stdexcept>
#include <string>

namespace {

class CartPole {
public:
    std::array<double, 4> state{};  // position, velocity, angle, angular velocity

    void reset() {
        std::uniform_real_distribution<double> nudge(-0.05, 0.05);
        for (double &value : state) value = nudge(random_);
        steps_ = 0;
    }

    void step(bool push_right) {
        constexpr double gravity = 9.8, pole_mass = 0.1, mass = 1.1, half_length = 0.5, dt = 0.02;
        const auto [x, speed, angle, spin] = state;
        const double sin = std::sin(angle), cos = std::cos(angle), force = push_right ? 10 : -10;
        const double drive = (force + pole_mass * half_length * spin * spin * sin) / mass;
        const double spin_rate = (gravity * sin - cos * drive) /
                                 (half_length * (4.0 / 3 - pole_mass * cos * cos / mass));
        const double speed_rate = drive - pole_mass * half_length * spin_rate * cos / mass;
        state = {x + dt * speed, speed + dt * speed_rate, angle + dt * spin, spin + dt * spin_rate};
        steps_++;
    }

    bool fallen() const { return std::abs(state[0]) > 2.4 || std::abs(state[2]) > 0.2094; }
    bool out_of_time() const { return steps_ >= 500; }

private:
    std::mt19937 random_{0};
    int steps_ = 0;
};

void check(int status) {
    if (status != TRIMTAB_OK) throw std::runtime_error(trimtab_last_error());
}

void train(trimtab_agent *agent, CartPole &cart, long steps) {
    std::int32_t push = 0;
    double reward = 1;
    bool terminated = false, truncated = false;

    // Views are made once, and follow the variables that they point at.
    const trimtab_array obs = trimtab_vector(cart.state.data(), TRIMTAB_FLOAT64, 4),
                        action = trimtab_scalar(&push, TRIMTAB_INT32),
                        rewards = trimtab_scalar(&reward, TRIMTAB_FLOAT64),
                        terminations = trimtab_scalar(&terminated, TRIMTAB_BOOL),
                        truncations = trimtab_scalar(&truncated, TRIMTAB_BOOL);

    cart.reset();
    for (long step = 0; step < steps; step++) {
        check(trimtab_agent_act(agent, &obs, &action, nullptr));
        cart.step(push == 1);
        terminated = cart.fallen();
        truncated = cart.out_of_time();
        check(trimtab_agent_observe(agent, &obs, &rewards, &terminations, &truncations, nullptr,
                                    nullptr));
        if (terminated || truncated) cart.reset();
    }
}

double mean_steps_upright(trimtab_agent *agent, CartPole &cart, int episodes) {
    std::int32_t push = 0;
    const trimtab_array obs = trimtab_vector(cart.state.data(), TRIMTAB_FLOAT64, 4),
                        action = trimtab_scalar(&push, TRIMTAB_INT32);
    double steps = 0;
    for (int episode = 0; episode < episodes; episode++) {
        for (cart.reset(); !cart.fallen() && !cart.out_of_time(); steps++) {
            check(trimtab_agent_predict(agent, &obs, &action, nullptr, 0));
            cart.step(push == 1);
        }
    }
    return steps / episodes;
}

}  // namespace

int main(int argc, char **argv) try {
    const char *config = argc > 1 ? argv[1] : "agent.yaml";
    const long steps = argc > 2 ? std::stol(argv[2]) : 50000;

    trimtab_agent *agent = nullptr;
    check(trimtab_agent_create(&agent, config, nullptr, TRIMTAB_NO_COMM, 0));
    const std::unique_ptr<trimtab_agent, int (*)(trimtab_agent *)> owner(agent,
                                                                         trimtab_agent_destroy);
    CartPole cart;
    train(agent, cart, steps);
    check(trimtab_agent_save(agent, "cartpole.tt", nullptr, 0));
    std::cout << "mean steps upright, of 500: " << mean_steps_upright(agent, cart, 20) << '\n';
} catch (const std::exception &error) {
    std::cerr << "cartpole: " << error.what() << '\n';
    return 1;
}
