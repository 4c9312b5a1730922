"""Orders, streams and take-overs, against stand-ins that keep each stack's habits. Time is simulated."""

import math

import pytest
from stand_in_links import SimulatedLink, served
from stand_ins import ArduPilotStandIn, Px4StandIn

from alula import load_vehicle
from alula.field.autopilot import Mode, RefusedError, Where
from alula.field.connect import connect
from alula.firmware_bridge.status import Reason

X500 = load_vehicle("x500")
HOVER = float(X500.hover_motors.mean())
SET_MODE, ARM = 176, 400
both = pytest.mark.parametrize("stack", [Px4StandIn, ArduPilotStandIn])


def linked(vehicle, where=Where.OFFBOARD, log=None, **faults):
    link = SimulatedLink(vehicle, **faults)
    autopilot = connect(link, clock=link.clock, log=log)
    autopilot.wait(autopilot.prepare(vehicle.vehicle, where, 50))
    assert autopilot.wait_until(lambda: autopilot.telemetry.origin, 2)
    return autopilot, link


def pause(autopilot, seconds, stream=bool):
    for _ in range(round(seconds / 0.02)):
        stream()
        autopilot.wait_until(bool, 0.019)


def hovering(vehicle, height_m=3.0, **options):
    autopilot, link = linked(vehicle, **options)
    autopilot.wait(autopilot.arm())
    autopilot.wait(autopilot.take_off(height_m))
    assert autopilot.wait_until(lambda: abs(vehicle.body.height_m - height_m) + vehicle.body.speed_m_s < 0.1, 20)
    return autopilot, link


def streaming(autopilot, request, stream):
    while not request.done:
        pause(autopilot, 0.02, stream)
    request.result()


def on_rates(autopilot, thrust=HOVER):
    def stream():
        autopilot.send_rates(thrust, (0, 0, 0))

    pause(autopilot, 0.1, stream)
    streaming(autopilot, autopilot.guide(), stream)
    return stream


@both
@pytest.mark.parametrize(("loss", "delay_s"), [(0, 0), (0.2, 0.05)])
def test_a_flight_on_the_stock_controller(stack, loss, delay_s):
    vehicle = stack(X500).set_up()
    autopilot, _ = hovering(vehicle, loss=loss, delay_s=delay_s)
    pause(autopilot, 2)
    now = autopilot.telemetry
    assert now.armed and now.airborne and now.thrust == pytest.approx(HOVER, rel=0.03)

    def stream():
        autopilot.send_goal((1.0, 2.0, 2.5), 0.5)

    pause(autopilot, 0.2, stream)
    streaming(autopilot, autopilot.guide(), stream)
    pause(autopilot, 5, stream)
    assert vehicle.body.pos == pytest.approx([1, -2, -2.5], abs=0.1) and vehicle.body.yaw == pytest.approx(
        -0.5, abs=0.02
    )
    assert now.pos_w == pytest.approx((1, 2, 2.5), abs=0.1)
    quality = autopilot.link_quality()
    assert quality.loss == pytest.approx(loss, abs=0.05) and quality.round_trip_s == pytest.approx(
        2 * delay_s, abs=0.01
    )
    assert quality.attitude_hz == pytest.approx(50 * (1 - loss), rel=0.15)

    streaming(autopilot, autopilot.hold(), stream)
    assert now.mode is Mode.HOLD
    with pytest.raises(RefusedError, match="in the air"):
        autopilot.wait(autopilot.disarm())
    autopilot.wait(autopilot.land())
    assert autopilot.wait_until(lambda: not now.airborne, 10)
    autopilot.wait(autopilot.disarm())
    assert not (vehicle.armed or vehicle.body.crashed or now.taken_over)
    assert not [message for _, message in vehicle.heard if message.get_type() == "PARAM_SET"]


@pytest.mark.parametrize(
    ("stack", "changes"),
    [
        (Px4StandIn, {"THR_MDL_FAC": 0.0}),
        (Px4StandIn, {"THR_MDL_FAC": 1.0}),
        (ArduPilotStandIn, {}),
        (ArduPilotStandIn, {"MOT_THST_EXPO": 0.3, "MOT_SPIN_MIN": 0.25, "MOT_SPIN_MAX": 0.9}),
    ],
)
def test_thrust_reaches_the_rotors_whatever_the_stacks_scale(stack, changes):
    vehicle = stack(X500).set_up()
    vehicle.parameters |= changes
    autopilot, _ = hovering(vehicle)
    pause(autopilot, 0.3, on_rates(autopilot, 0.7))
    assert [throttle**2 for throttle in vehicle.body.throttles] == pytest.approx([0.7] * 4, abs=0.003)


@both
def test_rates_keep_their_sense_and_tilt_adds_no_thrust(stack):
    vehicle = stack(X500).set_up()
    autopilot, _ = hovering(vehicle, 6.0)
    level = on_rates(autopilot)
    pause(autopilot, 0.5, lambda: autopilot.send_rates(HOVER, (1.0, 0.6, 0.2)))
    assert vehicle.body.omega == pytest.approx([1.0, -0.6, -0.2], abs=0.03)
    assert autopilot.telemetry.omega_b == pytest.approx((1.0, 0.6, 0.2), abs=0.03)
    pause(autopilot, 0.4, level)
    assert vehicle.body.cos_tilt < 0.87
    assert sum(throttle**2 for throttle in vehicle.body.throttles) / 4 == pytest.approx(HOVER, rel=0.01)


def test_ardupilot_is_sent_no_thrust_while_it_would_climb_by_it():
    vehicle = ArduPilotStandIn(X500)
    autopilot, _ = hovering(vehicle)
    with pytest.raises(RefusedError, match="GUID_OPTIONS"):
        autopilot.send_rates(HOVER, (0, 0, 0))
    # What would have happened: a hover's thrust is a steady climb.
    vehicle.on_set_attitude_target(vehicle.mav.set_attitude_target_encode(0, 1, 1, 128, [1, 0, 0, 0], 0, 0, 0, HOVER))
    vehicle.run(2)
    assert vehicle.body.vel[2] < -0.3


@both
def test_nothing_is_sent_that_could_start_or_upset_the_motors(stack):
    vehicle = stack(X500).set_up()
    autopilot, _ = linked(vehicle)
    autopilot.wait(autopilot.arm())
    pause(autopilot, 1, lambda: autopilot.send_rates(0.9, (0, 0, 0)))
    with pytest.raises(RefusedError, match="not finite"):
        autopilot.send_goal((math.nan, 0, 1))
    assert vehicle.setpoint is None and vehicle.body.on_ground


@both
@pytest.mark.parametrize("set_up", [False, True])
def test_a_stream_that_stops_is_held_until_the_time_out(stack, set_up):
    vehicle = stack(X500).set_up() if set_up else stack(X500)
    if stack is ArduPilotStandIn:
        vehicle.parameters["GUID_OPTIONS"] = 8
    autopilot, link = hovering(vehicle)
    on_rates(autopilot)
    pause(autopilot, 0.04, lambda: autopilot.send_rates(HOVER, (2.5, 0, 0)))
    link.cut()
    vehicle.run(8)
    assert vehicle.body.crashed != set_up
    if set_up:
        assert vehicle.mode in ("Hold", "Brake") and vehicle.body.speed_m_s < 0.2 and vehicle.body.height_m > 1


def test_px4_does_not_get_its_stream_back_after_a_failsafe():
    vehicle = Px4StandIn(X500).set_up()
    autopilot, link = hovering(vehicle)
    stream = on_rates(autopilot)
    link.cut(down=False)
    pause(autopilot, 1.4, stream)
    link.cut(up=False, down=False)
    pause(autopilot, 1, stream)
    assert autopilot.telemetry.taken_over == "Hold" and vehicle.modes[-1][1] == "Hold"


def test_ardupilot_brakes_when_only_the_telemetry_is_lost():
    vehicle = ArduPilotStandIn(X500).set_up()
    autopilot, link = hovering(vehicle)
    link.cut(up=False)
    with pytest.raises(RefusedError, match="did not answer"):
        autopilot.wait(autopilot.land())
    assert vehicle.mode == "Brake"


@pytest.mark.parametrize(("override", "taken_over"), [(1, None), (3, "Position")])
def test_px4_heeds_the_sticks_in_offboard_only_when_told_to(override, taken_over):
    vehicle = Px4StandIn(X500).set_up()
    vehicle.parameters["COM_RC_OVERRIDE"] = override
    autopilot, _ = hovering(vehicle)
    stream = on_rates(autopilot)
    vehicle.move_sticks()
    pause(autopilot, 0.3, stream)
    assert autopilot.telemetry.taken_over == taken_over


@pytest.mark.parametrize(("stack", "mode"), [(Px4StandIn, "Position"), (ArduPilotStandIn, "Loiter")])
@pytest.mark.parametrize("seed", range(3))
def test_an_order_given_before_the_pilots_switch_is_heard_of_is_never_sent(stack, mode, seed):
    vehicle = stack(X500).set_up()
    autopilot, _ = hovering(vehicle, 1.0, loss=0.2, seed=seed)
    vehicle.pilot_switch(mode)
    heard = len(vehicle.heard)
    for order in (autopilot.land, autopilot.hold, autopilot.guide, autopilot.arm):
        with pytest.raises(RefusedError, match=f"taken over \\({mode}"):
            autopilot.wait(order())
    vehicle.pilot_switch("Hold" if stack is Px4StandIn else "Guided")
    pause(autopilot, 0.5, lambda: autopilot.send_goal((0, 0, 5)))
    sent = {getattr(message, "command", message.get_type()) for _, message in vehicle.heard[heard:]}
    assert sent <= {"HEARTBEAT", "TIMESYNC", 512} and autopilot.telemetry.taken_over == mode


def test_hold_during_px4s_climb_is_the_pilots():
    vehicle = Px4StandIn(X500).set_up()
    autopilot, _ = linked(vehicle)
    autopilot.wait(autopilot.arm())
    autopilot.wait(autopilot.take_off(10))
    pause(autopilot, 2)
    vehicle.pilot_switch("Hold")
    assert autopilot.wait_until(lambda: autopilot.telemetry.taken_over == "Hold", 0.3)


@both
@pytest.mark.parametrize("how", ["Killed", "Disarmed"])
def test_a_vehicle_that_the_pilot_stopped_is_not_armed_again(stack, how):
    vehicle = stack(X500).set_up()
    autopilot, _ = linked(vehicle)
    autopilot.wait(autopilot.arm())
    vehicle.killed, vehicle.armed = how == "Killed", how == "Killed"
    pause(autopilot, 0.3)
    with pytest.raises(RefusedError, match=how):
        autopilot.wait(autopilot.arm())
    assert len(vehicle.commands(ARM)) == 1


@both
def test_a_refusal_comes_with_the_autopilots_reason(stack):
    vehicle = stack(X500).set_up()
    vehicle.ready = False
    autopilot, _ = linked(vehicle)
    with pytest.raises(RefusedError, match=r"refused to arm.*compass not calibrated"):
        autopilot.wait(autopilot.arm())
    assert [m.confirmation for m in vehicle.commands(ARM)] == list(range(12 if stack is Px4StandIn else 1))


def test_the_module_on_board_gets_goals_and_a_fence_and_reports_its_fault(module):
    vehicle = Px4StandIn(module.vehicle, module).set_up()
    autopilot, _ = hovering(vehicle, 1.5, where=Where.ONBOARD)
    now = autopilot.telemetry
    assert now.module.code_hash == module.manifest.code_hash and not now.module.engaged
    autopilot.wait(autopilot.set_fence((-1, -1, 0.5), (9, 1, 3)))
    autopilot.wait(autopilot.engage())
    for step in range(300):
        pause(autopilot, 0.02, lambda step=step: autopilot.send_goal((min(step / 50, 4), 0, 1.5)))
    assert now.mode is Mode.MODULE and now.module.engaged and vehicle.body.pos[0] == pytest.approx(4, abs=0.1)
    pause(autopilot, 1)
    assert now.taken_over == "Hold" and now.module.fault is Reason.SETPOINT_LOST


@pytest.mark.parametrize("kind", ["udp", "tcp", "pty"])
def test_real_links(kind):
    vehicle = Px4StandIn(X500).set_up()
    with served(vehicle, kind) as server, connect(server.url) as autopilot:
        assert autopilot.wait(autopilot.parameters(["COM_RC_OVERRIDE", "NOT_THERE"])) == {"COM_RC_OVERRIDE": 3}
        autopilot.wait(autopilot.arm())
        assert vehicle.armed
