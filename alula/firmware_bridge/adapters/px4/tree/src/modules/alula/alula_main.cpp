// An Alula module as an external flight mode of PX4 1.17 or 1.18. It runs on each sample of the gyro.
#include <stdlib.h>

#include <px4_platform_common/atomic.h>
#include <px4_platform_common/log.h>
#include <px4_platform_common/px4_work_queue/ScheduledWorkItem.hpp>
#include <uORB/SubscriptionCallback.hpp>
#include <uORB/topics/alula_status.h>
#include <uORB/topics/parameter_update.h>
#include <uORB/topics/trajectory_setpoint.h>
#include <uORB/topics/vehicle_land_detected.h>

#include "Estimate.hpp"
#include "FlightMode.hpp"
#include "Motors.hpp"
#include "Wire.hpp"
#include "alula_adapter.h"

namespace alula {

enum Obstacle : uint8_t { NO_OBSTACLE, SELF_TEST, ROTORS, SHADOW };

// Not ModuleBase, which differs between the releases.
static px4::atomic_bool started{false}, stopping{false};

class Alula final : public px4::ScheduledWorkItem {
public:
    explicit Alula(bool shadow) : ScheduledWorkItem(MODULE_NAME, px4::wq_configurations::rate_ctrl), _shadow(shadow) {
        _adapter.bridging = 1; // PX4 takes some ticks to restart its controllers
        for (unsigned i = 0; i < sizeof _log.code_hash; i++) {
            const char digits[] = {ALULA_CODE_HASH[2 * i], ALULA_CODE_HASH[2 * i + 1], 0};
            _log.code_hash[i] = static_cast<uint8_t>(strtoul(digits, nullptr, 16));
            _report.code_hash[i / 3] += static_cast<float>(_log.code_hash[i] << (16 - 8 * (i % 3)));
        }
        if (!_sound) PX4_ERR("the network fails its self-test");
    }

    bool start() {
        if (!_gyro_sub.registerCallback()) return false;
        ScheduleNow();
        return true;
    }

private:
    static constexpr hrt_abstime LEAST_TICK_US = 900, WITHOUT_GYRO_US = 20000, IDLE_REPORT_US = 100000;
    static constexpr hrt_abstime STOCK_SETPOINTS_US = 100000; // for which the mode before may still send its own

    void Run() override {
        _status_sub.update(&_status);
        if (stopping.load() && !is_armed(_status)) return stop();
        ScheduleDelayed(WITHOUT_GYRO_US);
        _gyro_sub.update(&_gyro);
        if (hrt_absolute_time() - _now < LEAST_TICK_US) return;

        _now = _estimate.update(_gyro, _goal_held ? &_adapter.goal : nullptr);
        _land_sub.update(&_land);
        check_airframe();
        const bool fit = _sound && _matched, airborne = is_armed(_status) && _land.timestamp && !_land.landed;
        if (_shadow) {
            alula_adapter_ask(&_adapter, fit ? ALULA_SHADOW : ALULA_STOCK);
        } else {
            _mode.update(_now, _status, fit && airborne);
            follow_mode(fit);
        }
        take_goals();

        float latest[ALULA_ROTORS], rotors[ALULA_ROTORS];
        _motors.latest(latest);
        if (alula_adapter_step(&_adapter, static_cast<uint32_t>(_now), &_estimate.state(), airborne, latest, rotors)) {
            _motors.publish(_gyro.timestamp_sample, rotors);
        }
        if (_had_motors && (_adapter.role != ALULA_ENGAGED || _adapter.cause == ALULA_FAULTED) && !_mode.spent()) {
            PX4_WARN("handing back: cause %u, reason %u", (unsigned)_adapter.cause, (unsigned)_adapter.reason);
            _mode.hand_back(_now, _status);
        }
        report();
    }

    void stop() {
        _gyro_sub.unregisterCallback();
        ScheduleClear();
        _mode.withdraw(hrt_absolute_time());
        delete this;
        stopping.store(false);
        started.store(false);
    }

    // Parameters are read only on the ground, so a change to the rotors or to THR_MDL_FAC waits for the landing.
    void check_airframe() {
        parameter_update_s update;
        if (_checked && (is_armed(_status) || !_parameters_sub.update(&update))) return;
        const bool matched = _motors.match();
        if (!matched && (_matched || !_checked)) PX4_ERR("the CA_ROTOR parameters do not match the module's vehicle");
        _matched = matched;
        _checked = true;
    }

    void follow_mode(bool fit) {
        const bool has_motors = _mode.has_motors();
        if (has_motors && !_had_motors && fit && !_mode.spent()) {
            alula_adapter_ask(&_adapter, ALULA_ENGAGED);
            _entered_at = _now;
            _goal_held = _entering = true;
        }
        if (!has_motors) alula_adapter_override(&_adapter);
        _had_motors = has_motors;
    }

    bool simulated() const {
#ifdef CONFIG_ARCH_BOARD_PX4_SITL
        return true;
#else
        return _status.hil_state == vehicle_status_s::HIL_STATE_ON;
#endif
    }

    void aim(const float *pos_ned, float yaw_rad, bool streamed) {
        float pos_w[3];
        flip(pos_ned, pos_w);
        alula_adapter_goal(&_adapter, static_cast<uint32_t>(_now), pos_w, -yaw_rad, streamed);
        _goal_held = !streamed;
    }

    void set_motion(const float *vel_ned, const float *accel_ned) {
        float vel_w[3], accel_w[3];
        flip(vel_ned, vel_w);
        flip(accel_ned, accel_w);
        alula_adapter_motion(&_adapter, vel_w, accel_w);
    }

    // Entering replaces the goal with the vehicle's place, so none that was sent before can move it.
    void take_goals() {
        trajectory_setpoint_s setpoint;
        if (_setpoint_sub.update(&setpoint)) {
            const float *pos_ned = setpoint.position;
            if (_shadow) {
                // It aims where the stock controller does, or else where the vehicle is.
                float here_ned[3];
                flip(_estimate.state().pos_w, here_ned);
                const bool placed = __builtin_isfinite(pos_ned[0] + pos_ned[1] + pos_ned[2]);
                aim(placed ? pos_ned : here_ned, setpoint.yaw, false);
                set_motion(setpoint.velocity, setpoint.acceleration);
            } else if (setpoint.timestamp > _entered_at + STOCK_SETPOINTS_US) {
                aim(pos_ned, setpoint.yaw, true);
                set_motion(setpoint.velocity, setpoint.acceleration);
            }
        }
        mavlink_tunnel_s tunnel;
        if (_tunnel_sub.update(&tunnel) && _order.read(tunnel, _status.system_id)) {
            _ordered_at = _now;
            if (_order.goal != Order::NO_GOAL) aim(_order.pos_ned, _order.yaw_rad, _order.goal != Order::HELD);
            if (_order.goal == Order::STREAMED) set_motion(_order.vel_ned, _order.accel_ned);
        }
        if (!_adapter.running) return;

        // Whoever was streaming at the entry has to go on, or the policy would hover for ever after their link is lost.
        if (_entering && _order.goal == Order::STREAMED && _entered_at < _ordered_at + ALULA_MAX_SETPOINT_AGE_US) {
            _adapter.streamed = 1;
        }
        _entering = false;

        const float *low = _order.fence_low_ned, *high = _order.fence_high_ned;
        const float low_w[] = {low[0], -high[1], -high[2]}, high_w[] = {high[0], -low[1], -low[2]};
        alula_set_fence(&_adapter.module, low_w, high_w); // one that is no box leaves the fence as it is
        if (simulated()) memcpy(_adapter.module.action_bias, _order.action_bias, sizeof _order.action_bias);
    }

    void report() {
        const alula_module &module = _adapter.module;
        const bool changed = _log.role != _adapter.role || _log.cause != _adapter.cause || _log.phase != module.mode ||
                             _log.reason != _adapter.reason || _reported_status != _status.timestamp;
        if (!_adapter.renewed && !changed && _now - _log.timestamp < IDLE_REPORT_US) return;
        _reported_status = _status.timestamp;

        _log.timestamp = _array.timestamp = _now;
        _report.mode_id = _log.mode_id = _mode.id();
        _report.obstacle = _log.obstacle = !_sound ? SELF_TEST : !_matched ? ROTORS : _shadow ? SHADOW : NO_OBSTACLE;
        _report.role = _log.role = static_cast<uint8_t>(_adapter.role);
        _report.cause = _log.cause = static_cast<uint8_t>(_adapter.cause);
        _report.phase = _log.phase = static_cast<uint8_t>(module.mode);
        _report.reason = _log.reason = static_cast<uint8_t>(_adapter.reason);

        const alula_state &state = _estimate.state();
        _log.renewed = _adapter.renewed;
        copy(_log.pos_w, state.pos_w);
        copy(_log.vel_w, state.vel_w);
        copy(_log.quat_wxyz, state.quat_wxyz);
        copy(_log.omega_b, state.omega_b);
        memcpy(_log.goal_w, alula_adapter_target_w(&_adapter), sizeof _log.goal_w);
#ifdef ALULA_GATES
        _log.gates_passed = static_cast<uint8_t>(module.gates_passed);
#endif
        _log.goal_heading_rad = _adapter.goal.heading_rad;
        copy(_log.observation, module.observation);
        copy(_log.action, module.action);
        copy(_log.motors, module.motors);
        _log_pub.publish(_log);

        _report.nav_state = _status.nav_state;
        _report.armed = is_armed(_status);
        _report.simulated = simulated();
        flip(state.pos_w, _report.pos_ned);
        sample();
        _report.write(_array);
        _array_pub.publish(_array);
    }

    // With this, a bench can tell whether PX4's compiler built the same network.
    void sample() {
        const alula_module &module = _adapter.module;
        bool usable = _adapter.renewed && ALULA_ACTIONS + ALULA_OBSERVATIONS <= Report::SAMPLE_FLOATS;
        for (const float bias : module.action_bias) usable &= fabsf(bias) <= 0.f;
        _report.sampled = usable;
        memset(_report.sample, 0, sizeof _report.sample);
        for (unsigned i = 0; usable && i < ALULA_ACTIONS + ALULA_OBSERVATIONS; i++) {
            _report.sample[i] = i < ALULA_ACTIONS ? module.action[i] : module.observation[i - ALULA_ACTIONS];
        }
    }

    template <size_t N> static void copy(float (&to)[N], const float (&from)[N]) { memcpy(to, from, sizeof to); }

    uORB::SubscriptionCallbackWorkItem _gyro_sub{this, ORB_ID(vehicle_angular_velocity)};
    uORB::Subscription _status_sub{ORB_ID(vehicle_status)};
    uORB::Subscription _land_sub{ORB_ID(vehicle_land_detected)};
    uORB::Subscription _setpoint_sub{ORB_ID(trajectory_setpoint)};
    uORB::Subscription _tunnel_sub{ORB_ID(mavlink_tunnel)};
    uORB::Subscription _parameters_sub{ORB_ID(parameter_update)};
    uORB::Publication<alula_status_s> _log_pub{ORB_ID(alula_status)};
    uORB::Publication<debug_array_s> _array_pub{ORB_ID(debug_array)};

    Estimate _estimate;
    FlightMode _mode;
    Motors _motors;
    alula_adapter _adapter{};

    vehicle_angular_velocity_s _gyro{};
    vehicle_status_s _status{};
    vehicle_land_detected_s _land{};
    Order _order{};
    Report _report{};
    alula_status_s _log{};
    debug_array_s _array{};

    hrt_abstime _now{0}, _entered_at{0}, _ordered_at{0}, _reported_status{0};
    const bool _shadow, _sound{alula_self_test() != 0};
    bool _checked{false}, _matched{false}, _had_motors{false}, _goal_held{true}, _entering{false};
};

static int start(bool shadow) {
    if (started.load()) {
        PX4_ERR("already running");
        return 1;
    }
    Alula *instance = new Alula(shadow);
    started.store(instance && instance->start());
    if (started.load()) return 0;
    delete instance;
    PX4_ERR("could not start");
    return 1;
}

} // namespace alula

extern "C" __EXPORT int alula_main(int argc, char *argv[]) {
    const bool shadow = argc == 3 && !strcmp(argv[2], "shadow");
    if ((argc == 2 || shadow) && !strcmp(argv[1], "start")) return alula::start(shadow);
    if (argc == 2 && !strcmp(argv[1], "stop")) {
        alula::stopping.store(alula::started.load());
        return 0;
    }
    PX4_INFO("usage: alula start [shadow] | stop. It stops only once disarmed. For its state: listener alula_status");
    return 1;
}
