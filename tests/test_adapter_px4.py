"""The PX4 adapter's real source flies an independent plant, inside a stand-in for PX4."""

import math
import re
import struct

import numpy as np
import pytest
from airframe import Airframe
from px4.autopilot import ALTITUDE, ALULA, DESCEND, HOLD, LAND, POSITION, QUAD_X, Autopilot, thrusts_of
from px4.build import firmwares  # noqa: F401
from scipy.spatial.transform import Rotation

from alula import load_module
from alula.firmware_bridge.px4_client import Report, pack_order
from alula.firmware_bridge.status import Phase, Reason

# The plant's x is east, its y north and its z up, which is not how the adapter pairs the axes.
NED_FROM_PLANT = np.array([[0, 1, 0], [1, 0, 0], [0, 0, -1]])
FRD_FROM_FLU = np.diag([1, -1, -1])
START_NED, START_YAW_RAD = np.array([4.0, -7.0, -3.0]), 0.7


class Flight:
    """It starts in PX4's Hold, in the air."""

    def __init__(self, firmware, module, *, motors=QUAD_X, rate_hz=250, airborne=True, start_ned=START_NED, **options):
        self.px4, self.vehicle = Autopilot(firmware, module.vehicle, motors, **options), module.vehicle
        wiring = [(forward * self.px4.arm_m, -right * self.px4.arm_m, spin) for forward, right, spin in motors]
        start_w = NED_FROM_PLANT.T @ start_ned * (1, 1, airborne)
        self.plant = Airframe(module.vehicle, wiring, start_w, math.pi / 2 - START_YAW_RAD)
        self.dt_us, self.random, self.error_ned = 1_000_000 // rate_hz, np.random.default_rng(0), np.zeros(3)
        self.yaw_error_rad, self.signals = 0.0, []
        self.run(0.05, still=True)
        self.plant.root_thrust += airborne * math.sqrt(self.plant.mass_kg * 9.81 / len(motors))
        self.px4.armed, self.px4.landed = airborne, not airborne
        self.run(0.4)

    @property
    def pos_ned(self):
        return NED_FROM_PLANT @ self.plant.pos_w

    @property
    def yaw_rad(self):
        return math.remainder(math.pi / 2 - self.plant.heading_rad, math.tau)

    @property
    def report(self):
        return Report.read(self.px4.reports[-1].data[:])

    def run(self, seconds, each_tick=lambda: None, still=False):
        for _ in range(round(seconds * 1e6 / self.dt_us)):
            each_tick()
            noise = self.random.normal(size=(4, 3)) * [[0.001], [0.01], [0.002], [0.02]]
            attitude = Rotation.from_matrix(NED_FROM_PLANT @ self.plant.rotation @ FRD_FROM_FLU)
            attitude = Rotation.from_rotvec(noise[2] + (0, 0, self.yaw_error_rad)) * attitude
            signals = self.px4.step(
                self.dt_us,
                self.pos_ned + self.error_ned + noise[0],
                NED_FROM_PLANT @ self.plant.vel_w + noise[1],
                attitude.as_quat(scalar_first=True),
                FRD_FROM_FLU @ self.plant.omega_b + noise[3],
            )
            self.signals.append(signals)
            if not still:
                self.plant.step(thrusts_of(signals, self.vehicle.propulsion), self.dt_us / 1e6)

    def engage(self):
        assert self.px4.select(ALULA)
        self.run(0.2)
        assert (self.report.engaged, self.report.phase) == (True, Phase.POLICY)
        return self

    def order(self, pos_ned=(0, 0, 0), yaw_rad=math.nan, *, kind=1, fence_ned=(math.nan,) * 6, bias=(0,) * 4, **header):
        """As docs/px4.md gives it."""
        self.px4.tunnel(struct.pack("<4sI20f", b"ALU1", kind, *pos_ned, yaw_rad, *[0] * 6, *fence_ned, *bias), **header)

    def assert_handed_back(self, reason, mode=HOLD):
        flown = len(self.px4.from_adapter)
        assert (self.px4.nav_state, self.report.engaged, self.report.fault) == (mode, False, reason)
        self.run(0.5)
        assert len(self.px4.from_adapter) == flown and self.px4.nav_state == mode


@pytest.fixture(scope="module")
def module(demo):
    return load_module(demo.module)


@pytest.fixture(params=["1.17", "1.18"])
def either(request, firmwares, module):  # noqa: F811
    return lambda **options: Flight(firmwares[request.param], module, **options)


@pytest.fixture
def board(firmwares, module):  # noqa: F811
    return lambda **options: Flight(firmwares["1.17"], module, **options)


def test_it_engages_only_when_asked_holds_its_place_and_flies_to_a_goal(either, module):
    flight = either()
    flight.order(START_NED + 1)  # too early to count
    flight.plant.mass_kg *= 1.2  # so that starting from the nominal hover would be a step
    flight.run(1.5)
    assert not flight.px4.from_adapter
    assert (flight.report.code_hash, flight.report.mode) == (module.manifest.code_hash, ALULA)

    entry_ned, entry_yaw_rad, ticks = flight.pos_ned, flight.yaw_rad, len(flight.signals)
    flight.engage().run(1.5)
    assert np.linalg.norm(flight.pos_ned - entry_ned) < 0.05 and abs(flight.yaw_rad - entry_yaw_rad) < 0.05
    assert np.abs(np.diff(flight.signals[ticks - 1 : ticks + 8], axis=0)).max() < 0.04

    goal_ned = entry_ned + np.array([0.9, -0.5, -0.7])
    flight.order(goal_ned, -0.4, fence_ned=(3, -8, -5, 6, -6, -2))
    flight.run(4.0)
    assert np.linalg.norm(flight.pos_ned - goal_ned) < 0.05 and abs(flight.yaw_rad + 0.4) < 0.1
    assert flight.report.pos_w == pytest.approx(goal_ned * (1, -1, -1), abs=0.05)
    controls = np.array([motors.control for motors in flight.px4.from_adapter])
    assert (controls[:, :4] > 0).all() and (controls[:, :4] <= 1).all() and np.isnan(controls[:, 4:]).all()
    assert flight.px4.new("vehicle_thrust_setpoint")[-1].xyz[:] == pytest.approx([0, 0, -controls[-1, :4].mean()])

    flight.px4.select(HOLD)
    flight.run(0.04)
    flight.assert_handed_back(None)
    assert not flight.px4.asked


@pytest.mark.parametrize(
    ("order", "factor", "rate_hz"), [((2, 0, 3, 1), 0.7, 400), ((3, 2, 1, 0), 1.0, 125), ((0, 1, 2, 3), 0.3, 2000)]
)
def test_it_follows_the_airframes_numbering_thrust_model_and_rate(board, module, order, factor, rate_hz):
    flight = board(motors=[QUAD_X[i] for i in order], THR_MDL_FAC=factor, rate_hz=rate_hz).engage()
    flight.run(0.8)
    assert flight.report.engaged and np.linalg.norm(flight.pos_ned - START_NED) < 0.15
    # A controller would trim a wrong thrust out, so this compares what was meant with what each rotor got.
    while flight.px4.log[-1].timestamp != flight.px4.time_us:
        flight.run(flight.dt_us / 1e6)
    places = [tuple(np.sign(rotor.pos_b[:2]) * (1, -1)) for rotor in module.vehicle.rotors]
    meant = [flight.px4.log[-1].motors[places.index(QUAD_X[i][:2])] for i in order]
    got_n = thrusts_of(flight.signals[-1], module.vehicle.propulsion)
    assert got_n / module.vehicle.propulsion.full_thrust_n == pytest.approx(meant, abs=0.002)
    assert np.diff([motors.timestamp for motors in flight.px4.from_adapter]).min() >= 1000


@pytest.mark.parametrize(
    "wrong",
    [
        {"CA_ROTOR0_KM": -0.05},
        {"CA_ROTOR1_PX": 0.25, "CA_ROTOR1_PY": 0.25},  # where the first is
        {"CA_ROTOR2_PY": 0.0},
        {"CA_ROTOR3_AX": 0.5},
        {"CA_ROTOR3_AZ": 1.0},
        {"CA_ROTOR_COUNT": 6},
        {"CA_AIRFRAME": 2},
        {"CA_R_REV": 1},
    ],
)
def test_another_airframe_is_refused_until_it_is_put_right(board, wrong):
    flight = board(airborne=False)
    right = {name: flight.px4.parameters[name] for name in wrong}
    flight.px4.set_parameters(**wrong)
    flight.run(0.02)
    flight.px4.armed, flight.px4.landed = True, False
    flight.run(0.35)
    assert "CA_ROTOR" in flight.report.obstacle and not flight.px4.select(ALULA)
    flight.px4.armed = False
    flight.px4.set_parameters(**right)
    flight.run(0.15)
    assert flight.report.obstacle is None and not flight.px4.from_adapter


def test_it_does_not_take_off(either):
    flight = either(airborne=False)
    flight.px4.select(ALULA)
    flight.run(0.35)
    assert not flight.px4.arm() and flight.px4.reply.mode_req_prevent_arming
    flight.px4.select(HOLD)
    flight.px4.arm()
    flight.run(0.35)
    assert not flight.px4.select(ALULA)
    flight.px4.failsafe = ALULA  # a commander that lets it in all the same
    flight.order(START_NED)
    flight.run(0.2)
    assert not flight.px4.from_adapter and flight.px4.asked == [HOLD]


FAULTS = {
    "no position": (lambda f: f.px4.position.update(xy_valid=False), Reason.INVALID_STATE, 0),
    "no height": (lambda f: f.px4.position.update(z_valid=False), Reason.INVALID_STATE, 0),
    "no velocity": (lambda f: f.px4.position.update(v_xy_valid=False), Reason.INVALID_STATE, 0),
    "no climb rate": (lambda f: f.px4.position.update(v_z_valid=False), Reason.INVALID_STATE, 0),
    "dead reckoning": (lambda f: f.px4.position.update(dead_reckoning=True), Reason.INVALID_STATE, 0),
    "old position": (lambda f: f.px4.silent.add("vehicle_local_position"), Reason.STALE_STATE, 0.15),
    "old attitude": (lambda f: f.px4.silent.add("vehicle_attitude"), Reason.STALE_STATE, 0.05),
    "old gyro": (lambda f: f.px4.silent.add("vehicle_angular_velocity"), Reason.STALE_STATE, 0.06),
    "reset": (lambda f: f.px4.position.update(z_reset_counter=1, delta_z=0.15), Reason.ESTIMATOR_RESET, 0),
    "missed reset": (lambda f: f.px4.position.update(xy_reset_counter=2), Reason.ESTIMATOR_RESET, 0),
    "speed reset": (lambda f: f.px4.position.update(vxy_reset_counter=1, delta_vxy=(0, 1)), Reason.ESTIMATOR_RESET, 0),
    "attitude reset": (
        lambda f: f.px4.attitude.update(quat_reset_counter=1, delta_q_reset=(0.99, 0, 0, 0.14)),
        Reason.ESTIMATOR_RESET,
        0,
    ),
    "battery": (lambda f: f.px4.publish("battery_status", connected=True, remaining=0.1), Reason.BATTERY, 1),
    "lost stream": (lambda f: f.order(START_NED, kind=2), Reason.SETPOINT_LOST, 0.5),
    "goal of NaN": (lambda f: f.order((0, math.nan, 0)), Reason.SETPOINT_LOST, 0),
    "far goal": (lambda f: f.order(START_NED + np.array([0, 5, 0])), Reason.SETPOINT_FENCED, 0),
    "fence": (lambda f: f.order(kind=0, fence_ned=(0, -6, -9, 9, 0, 0)), Reason.FENCE, 0),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_hands_back_for_good(board, name):
    cause, reason, after_s = FAULTS[name]
    flight = board().engage()
    cause(flight)
    flight.run(after_s + 0.04)
    flight.assert_handed_back(reason)
    assert reason in [record.reason for record in flight.px4.log if record.phase != Phase.POLICY]


@pytest.mark.parametrize("age_s", [0.1, 0.6])
def test_a_stream_that_stops_at_the_entry_ends_in_hold(board, age_s):
    flight = board()
    flight.order(flight.pos_ned, kind=2)
    flight.run(age_s)
    flight.engage().run(0.4)
    if age_s < 0.5:
        flight.assert_handed_back(Reason.SETPOINT_LOST)
    else:
        assert flight.report.engaged


def test_moving_the_sticks_gives_the_vehicle_to_the_pilot(either):
    flight = either().engage()
    flight.px4.unavailable.clear()
    for valid, moving in ((True, False), (False, True), (True, True)):
        assert flight.report.engaged
        flight.px4.publish("manual_control_setpoint", valid=valid, sticks_moving=moving)
        flight.run(0.06)
    flight.assert_handed_back(None, POSITION)


def test_it_may_be_asked_again_after_a_fault(either):
    flight = either().engage()
    flight.order((math.nan,) * 3)
    flight.run(0.04)
    flight.assert_handed_back(Reason.SETPOINT_LOST)
    flight.engage().run(0.6)
    assert flight.report.engaged and flight.report.fault is None


def test_the_fallback_flies_until_px4_takes_the_motors(either):
    flight = either().engage()
    flight.px4.unavailable.add(HOLD)
    flight.order((math.nan,) * 3)
    flight.run(0.15)
    assert flight.px4.asked == [HOLD, POSITION, ALTITUDE, LAND]
    flight.assert_handed_back(Reason.SETPOINT_LOST, LAND)

    flight = either().engage()
    flight.px4.deaf = True
    flight.run(0.16)  # to just after a check
    flight.order((math.nan,) * 3)
    flight.run(0.1)
    assert flight.report.engaged and flight.report.phase in (Phase.RECOVER, Phase.HOLD)
    flight.run(0.3)
    flight.assert_handed_back(Reason.SETPOINT_LOST, LAND)
    assert set(np.diff([motors.timestamp for motors in flight.px4.from_adapter])) == {flight.dt_us}


def test_the_end_of_a_failsafe_does_not_bring_the_policy_back(either):
    flight = either().engage()
    flight.px4.failsafe = DESCEND
    flight.run(0.02)
    flown, flight.px4.failsafe = len(flight.px4.from_adapter), None
    flight.run(0.5)
    assert len(flight.px4.from_adapter) == flown and flight.px4.nav_state != ALULA


def test_a_small_reset_moves_the_held_goal_and_not_the_vehicle(board):
    flight = board().engage()
    flight.run(1.0)
    before_ned, before_rad = flight.pos_ned, flight.yaw_rad
    flight.error_ned, flight.yaw_error_rad = np.array([0.06, -0.07, 0.09]), 0.09
    counters = {f"{name}_reset_counter": 1 for name in ("xy", "z", "heading")}
    flight.px4.position.update(counters, delta_xy=(0.06, -0.07), delta_z=0.09, delta_heading=0.09)
    flight.run(2.0)
    assert flight.report.engaged
    assert np.abs(flight.pos_ned - before_ned).max() < 0.03 and abs(flight.yaw_rad - before_rad) < 0.04


def test_it_takes_px4s_own_setpoints_and_ignores_what_is_not_for_it(either):
    flight = either().engage()
    if flight.px4.firmware.release == "1.18":
        assert flight.px4.registration.request_offboard_setpoints and 0 < flight.px4.config.timeout_ms <= 200
    lost = struct.pack("<4sI20f", b"ALU1", 1, *[math.nan] * 20)
    for payload, header in [
        (lost, {"target_system": 1}),
        (lost, {"payload_type": 200}),
        (lost[:-4], {}),
        (b"ALU2" + lost[4:], {}),
    ]:
        flight.px4.tunnel(payload, **header)
        flight.run(0.02)
    flight.px4.publish("battery_status", connected=True, remaining=-1)  # not known
    goal_ned = START_NED + np.array([-0.4, 0.6, 0.3])
    flight.run(2.5, lambda: flight.px4.publish("trajectory_setpoint", position=tuple(goal_ned), yaw=1.2))
    assert flight.report.engaged and np.linalg.norm(flight.pos_ned - goal_ned) < 0.05
    assert abs(flight.yaw_rad - 1.2) < 0.1
    flight.run(0.55)
    flight.assert_handed_back(Reason.SETPOINT_LOST)


@pytest.mark.parametrize("hitl", [False, True])
def test_only_a_simulated_vehicle_lets_its_policy_be_spoilt(board, hitl):
    flight = board(hitl=hitl).engage()
    flight.order(kind=0, bias=(0, 2, 0, 0))
    flight.run(0.6)
    assert (flight.report.simulated, flight.report.engaged) == (hitl, not hitl)


def test_shadow_mode_logs_at_the_policys_rate_and_never_actuates(either, module):
    flight = either(start="start shadow")
    flight.px4.target += (0.5, 0, 0)
    flight.px4.log.clear()
    flight.run(1.0)
    assert not flight.px4.registration and not flight.px4.from_adapter and not flight.px4.asked
    assert "shadow" in flight.report.obstacle

    records = [record for record in flight.px4.log if record.renewed]
    assert len(records) == round(1 / module.require_flight().control_dt)
    assert bytes(records[0].code_hash).hex() == module.manifest.code_hash
    assert records[-1].goal_w[:] == pytest.approx(flight.px4.target * (1, -1, -1))
    assert records[-1].pos_w[:] == pytest.approx(flight.pos_ned * (1, -1, -1), abs=0.02)
    actions = module.policy([record.observation[:] for record in records]).clip(-1, 1)
    assert np.array_equal(actions, [record.action[:] for record in records])


def test_it_stays_registered_without_a_gyro_and_leaves_only_on_the_ground(either):
    flight = either(airborne=False)
    px4 = flight.px4
    px4.silent.add("vehicle_angular_velocity")
    first = px4.registration
    flight.run(1.6)
    assert px4.registration is first
    px4.registration = None  # as if it had stalled
    flight.run(0.4)
    assert px4.registration and px4.shell("start") == px4.shell("fly") == 1

    px4.armed = True
    flight.run(0.05)
    px4.shell("stop")
    flight.run(0.05)
    assert px4.registration
    px4.armed = False
    flight.run(0.05)
    assert not px4.registration and px4.shell("start") == 0


def test_the_clients_order_is_the_documented_one():
    extras = {"fence_w": ((-1, -2, -3), (4, 5, 6)), "action_bias": (7, 8), "motion_w": range(11, 17)}
    _, kind, *floats = struct.unpack("<4sI18f", pack_order((1, 2, 3), heading_rad=0.5, streamed=True, **extras))
    assert (kind, *floats) == (2, 1, -2, -3, -0.5, 11, -12, -13, 14, -15, -16, -1, -5, -6, 4, 2, 3, 7, 8)


def test_the_logger_is_told_of_the_adapters_topic(firmwares):  # noqa: F811
    adapter = firmwares["1.17"].library.parents[1]
    lines = (adapter / "sdcard/etc/logging/logger_topics.txt").read_text().splitlines()
    assert "alula_status 0 0" in lines and not list(adapter.rglob("*.in"))
    assert all(len(line) < 79 and re.fullmatch(r"#.*|\w+ \d+ 0", line) for line in lines)  # it reads 79 at a time
