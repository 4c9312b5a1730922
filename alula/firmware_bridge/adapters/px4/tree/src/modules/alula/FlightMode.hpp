// The dealings with PX4's commander: being a flight mode, getting the motors, and giving them back.
#pragma once

#include <string.h>

#include <drivers/drv_hrt.h>
#include <px4_platform_common/log.h>
#include <uORB/Publication.hpp>
#include <uORB/Subscription.hpp>
#include <uORB/topics/arming_check_reply.h>
#include <uORB/topics/arming_check_request.h>
#include <uORB/topics/manual_control_setpoint.h>
#include <uORB/topics/register_ext_component_reply.h>
#include <uORB/topics/register_ext_component_request.h>
#include <uORB/topics/unregister_ext_component.h>
#include <uORB/topics/vehicle_command.h>
#include <uORB/topics/vehicle_command_ack.h>
#include <uORB/topics/vehicle_control_mode.h>
#include <uORB/topics/vehicle_status.h>

#if __has_include(<uORB/topics/setpoint_config.h>)
#include <uORB/topics/setpoint_config.h>
#define ALULA_PX4_1_18
#endif

namespace alula {

inline bool is_armed(const vehicle_status_s &status) {
    return status.arming_state == vehicle_status_s::ARMING_STATE_ARMED;
}

class FlightMode {
public:
    // Call at least every 50 ms, or the commander drops the mode. `fit` says whether it could fly now.
    void update(hrt_abstime now, const vehicle_status_s &status, bool fit) {
        if (_id < 0) enrol(now, status);
        if (_id < 0) return;
        _control_mode_sub.update(&_control_mode);

        const bool was_active = _active, wanted = is_armed(status) && status.nav_state_user_intention == _id;
        _active = is_armed(status) && status.nav_state == _id;
        // When a failsafe ends, PX4 returns to the mode that the user wanted. That is not the user asking again.
        if (was_active && !_active) _spent = true;
        if (!wanted && !_active) _spent = false;
        if (_active && !was_active) _refuge = -1;
        if (!_active) _for_pilot = false;

        // PX4 lets the sticks override only its own automatic modes. As there, they lead to Position.
        manual_control_setpoint_s sticks;
        if (_sticks_sub.update(&sticks) && sticks.valid && sticks.sticks_moving && _active && !_spent) {
            _spent = _for_pilot = true;
        }
        if (_active && !_spent && (!was_active || (!has_motors() && now - _configured_at > RETRY_US))) configure(now);
        if (_active && _spent) hand_back(now, status);
        answer_checks(now, status, fit && !_spent);
    }

    int8_t id() const { return _id; }

    // Whether the mode is active and PX4's own controllers have stopped.
    bool has_motors() const { return _active && !_control_mode.flag_control_allocation_enabled; }

    // The mode has given up, or has been taken away. It stays so until the user wants another.
    bool spent() const { return _spent; }

    // Asks for the first of PX4's modes that it will accept. Should none come, the failed checks start its failsafe.
    void hand_back(hrt_abstime now, const vehicle_status_s &status) {
        static constexpr uint8_t refuges[] = {
            vehicle_status_s::NAVIGATION_STATE_AUTO_LOITER, vehicle_status_s::NAVIGATION_STATE_POSCTL,
            vehicle_status_s::NAVIGATION_STATE_ALTCTL, vehicle_status_s::NAVIGATION_STATE_AUTO_LAND,
            vehicle_status_s::NAVIGATION_STATE_DESCEND};
        _spent = true;
        bool refused = false;
        vehicle_command_ack_s ack;
        while (_ack_sub.update(&ack)) {
            refused |= ack.command == vehicle_command_s::VEHICLE_CMD_SET_NAV_STATE && ack.timestamp >= _asked_at &&
                       ack.result != vehicle_command_ack_s::VEHICLE_CMD_RESULT_ACCEPTED;
        }
        if ((_refuge >= 0 && !refused) || _refuge + 1 == static_cast<int>(sizeof refuges)) return;

        vehicle_command_s command{};
        command.timestamp = _asked_at = now;
        command.command = vehicle_command_s::VEHICLE_CMD_SET_NAV_STATE;
        if (_for_pilot && _refuge < 0) _refuge = 0; // past Hold
        command.param1 = refuges[++_refuge];
        command.source_system = command.target_system = status.system_id;
        command.source_component = command.target_component = status.component_id;
        _command_pub.publish(command);
    }

    void withdraw(hrt_abstime now) {
        if (_id < 0) return;
        unregister_ext_component_s notice{};
        notice.timestamp = now;
        strcpy(notice.name, NAME);
        notice.mode_id = _id;
        notice.arming_check_id = _check_id;
        notice.mode_executor_id = -1;
        _unregister_pub.publish(notice);
    }

private:
    static constexpr const char *NAME = "Alula";
    static constexpr hrt_abstime RETRY_US = 100000, ENROL_AGAIN_US = 2000000;
    static constexpr uint16_t MOTOR_TIMEOUT_MS = 100;

    void enrol(hrt_abstime now, const vehicle_status_s &status) {
        register_ext_component_reply_s reply;
        while (_reply_sub.update(&reply)) {
            if (reply.request_id != _request_id || !reply.success || strcmp(reply.name, NAME)) continue;
            _id = reply.mode_id;
            _check_id = reply.arming_check_id;
            _enrolled_at = now;
            PX4_INFO("is external mode %d", _id - vehicle_status_s::NAVIGATION_STATE_EXTERNAL1 + 1);
#ifndef ALULA_PX4_1_18
            configure(now);
#endif
            return;
        }
        if (!status.timestamp || is_armed(status) || (_request_id && now - _request_id < ENROL_AGAIN_US)) return;

        register_ext_component_request_s request{};
        request.timestamp = request.request_id = _request_id = now;
        strcpy(request.name, NAME);
        request.px4_ros2_api_version = register_ext_component_request_s::LATEST_PX4_ROS2_API_VERSION;
        request.register_arming_check = request.register_mode = true;
#ifdef ALULA_PX4_1_18
        request.request_offboard_setpoints = true;
#endif
        _request_pub.publish(request);
    }

    // Switches PX4's controllers and allocator off for this mode.
    void configure(hrt_abstime now) {
#ifdef ALULA_PX4_1_18
        setpoint_config_s config{};
        config.type = setpoint_config_s::TYPE_DIRECT_ACTUATORS;
        config.should_apply = true;
        config.timeout_ms = MOTOR_TIMEOUT_MS;
#else
        vehicle_control_mode_s config{};
        config.flag_control_termination_enabled = true;
#endif
        config.timestamp = _configured_at = now;
        config.source_id = static_cast<uint8_t>(_id);
        _config_pub.publish(config);
    }

    void answer_checks(hrt_abstime now, const vehicle_status_s &status, bool can_run) {
        arming_check_request_s request;
        if (!_check_sub.update(&request)) return;
        // On the ground, PX4 removes a mode that has missed its checks, unless it is selected.
        if (!(request.valid_registrations_mask & (1u << _check_id)) && request.timestamp > _enrolled_at &&
            !is_armed(status) && status.nav_state_user_intention != _id) {
            _id = -1;
            return;
        }
        arming_check_reply_s reply{};
        reply.timestamp = now;
        reply.request_id = request.request_id;
        reply.registration_id = static_cast<uint8_t>(_check_id);
        reply.can_arm_and_run = can_run;
        reply.mode_req_angular_velocity = reply.mode_req_attitude = true;
        reply.mode_req_local_position = reply.mode_req_local_alt = true;
        reply.mode_req_prevent_arming = true; // take-off is for PX4's own controller
        _check_pub.publish(reply);
    }

    uORB::Subscription _reply_sub{ORB_ID(register_ext_component_reply)};
    uORB::Subscription _check_sub{ORB_ID(arming_check_request)};
    uORB::Subscription _control_mode_sub{ORB_ID(vehicle_control_mode)};
    uORB::Subscription _sticks_sub{ORB_ID(manual_control_setpoint)};
    uORB::Subscription _ack_sub{ORB_ID(vehicle_command_ack)};
    uORB::Publication<register_ext_component_request_s> _request_pub{ORB_ID(register_ext_component_request)};
    uORB::Publication<unregister_ext_component_s> _unregister_pub{ORB_ID(unregister_ext_component)};
    uORB::Publication<arming_check_reply_s> _check_pub{ORB_ID(arming_check_reply)};
    uORB::Publication<vehicle_command_s> _command_pub{ORB_ID(vehicle_command)};
#ifdef ALULA_PX4_1_18
    uORB::Publication<setpoint_config_s> _config_pub{ORB_ID(setpoint_config)};
#else
    uORB::Publication<vehicle_control_mode_s> _config_pub{ORB_ID(config_control_setpoints)};
#endif

    vehicle_control_mode_s _control_mode{};
    uint64_t _request_id{0}; // the time of the request
    hrt_abstime _enrolled_at{0}, _configured_at{0}, _asked_at{0};
    int8_t _id{-1}, _check_id{-1};
    int _refuge{-1}; // the last one asked for since the mode became active
    bool _active{false}, _spent{false}, _for_pilot{false};
};

} // namespace alula
