import ctypes
import json
import math

import numpy as np
import onnx
import pytest
from conftest import alula
from crazyflie_rig import ABSOLUTE, DISABLED, VELOCITY, Crazyflie, build
from helpers import changed_vehicle, ring_vehicle

from alula import load_module
from alula.errors import AlulaError, CheckFailedError
from alula.firmware_bridge.adapters import check_adapter, crazyflie, write_adapter
from alula.firmware_bridge.status import Phase, Reason
from alula.sim.settings import EnvSettings
from alula.sim.tasks import trace_task
from alula.vehicle import load_vehicle

# The numbers that the manual gives.
STOCK, SHADOW, ENGAGED = range(3)
BOOTED, ASKED, GROUNDED, OVERRIDDEN, FAULTED = range(5)

SHUFFLE = [2, 0, 3, 1]  # not its own inverse
HOVER_W, HOVER_YAW_DEG = np.array([1.0, -2.0, 0.8]), 115.0
VEHICLE = load_vehicle("crazyflie")
HOVER_N, FULL_N = VEHICLE.weight_n / 4, VEHICLE.propulsion.full_thrust_n


def with_rotors(change):
    return changed_vehicle(rotors=change([rotor.model_dump() for rotor in VEHICLE.rotors]))


def throttle_inputs(task):
    layout = task.observation_layout
    return np.flatnonzero(np.repeat(list(layout), list(layout.values())) == "throttle")


@pytest.fixture(scope="module")
def module(demo, tmp_path_factory):
    """The default policy, for a vehicle file that lists the same rotors in another order."""
    out, task = tmp_path_factory.mktemp("crazyflie"), load_module(demo.module).task()
    vehicle = with_rotors(lambda rotors: [rotors[index] for index in SHUFFLE])
    task = trace_task(EnvSettings(world=task.world), vehicle)
    inputs = np.arange(task.observation_size)
    inputs[throttle_inputs(task)] = throttle_inputs(task)[SHUFFLE]

    model = onnx.load(demo.run / "policy.onnx")
    for tensor in model.graph.initializer:
        if tensor.name in ("mean", "std", "weight0"):
            tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor)[..., inputs], tensor.name))
    onnx.helper.set_model_props(model, {"alula.task": task.model_dump_json()})
    onnx.save(model, out / "policy.onnx")
    alula("compile", out / "policy.onnx", "--adapter", "crazyflie", "--out", out / "module")
    return load_module(out / "module")


@pytest.fixture(scope="module")
def adapter(module):
    return module.directory / "adapters" / "crazyflie"


@pytest.fixture(scope="module")
def library(module, adapter, tmp_path_factory):
    out = tmp_path_factory.mktemp("firmware")
    done = build(module.directory, adapter, out)
    assert done.returncode == 0, done.stderr
    return out / "firmware.so"


@pytest.fixture
def booted(library, adapter, tmp_path):
    cf = Crazyflie(library, adapter, VEHICLE, tmp_path)
    cf.fly(0.02)
    return cf


def take_off(cf):
    cf.command(HOVER_W, HOVER_YAW_DEG)
    assert not cf.fly(3).by_policy.any()
    assert cf.body.pos_w == pytest.approx(HOVER_W, abs=0.03)
    return cf


@pytest.fixture
def hovering(booted):
    return take_off(booted)


@pytest.fixture
def engaged(hovering):
    hovering.set(role=ENGAGED)
    assert hovering.fly(0.3).by_policy[4:].all()
    return hovering


def status(cf):
    return cf.params["role"].value, cf.card[-1]["cause"], cf.card[-1]["reason"]


def columns(records, *names):
    return np.array([[record[name] for name in names] for record in records])


def go(cf, offset_w, yaw_deg=HOVER_YAW_DEG):
    x, y, z = goal_w = HOVER_W + offset_w
    cf.set(goalX=x, goalY=y, goalZ=z, goalYawDeg=yaw_deg, goalGo=1)
    return goal_w


@pytest.mark.parametrize(
    ("vehicle", "message"),
    [
        (ring_vehicle(6), "which has 4 rotors: the vehicle has 6"),
        (ring_vehicle(4), "motor 1 is 45° right of the nose and spins ccw"),
        (with_rotors(lambda rotors: [r | {"spin": rotors[i - 1]["spin"]} for i, r in enumerate(rotors)]), "spins ccw"),
        (load_vehicle("x500"), "the vehicle's give 8.55 N"),
    ],
    ids=["hexarotor", "plus", "spins reversed", "too big"],
)
def test_a_vehicle_that_does_not_fit_is_refused(vehicle, message):
    with pytest.raises(AlulaError, match=message):
        check_adapter("crazyflie", vehicle)


def test_the_built_in_crazyflies_fit_and_an_unknown_adapter_is_refused():
    for name in ("crazyflie", "crazyflie_brushless"):
        assert crazyflie.rotor_order(load_vehicle(name)) == [0, 1, 2, 3]
    with pytest.raises(AlulaError, match="Did you mean 'crazyflie'"):
        check_adapter("crazyfly", VEHICLE)


@pytest.mark.parametrize("cost", [{"step_cycles": 118_000}, {"stack_bytes": 1_500}])
def test_a_module_that_would_starve_or_overflow_the_stabiliser_is_refused(module, cost, tmp_path):
    with pytest.raises(CheckFailedError, match="can spare"):
        write_adapter("crazyflie", tmp_path, module.task(), module.manifest.costs.model_copy(update=cost))


@pytest.mark.parametrize(
    ("flags", "message"), [("-DTHRUST_MAX=0.2f -DTHRUST_MIN=0.02f", "another Crazyflie"), ("-DUNCOMPENSATED", "forces")]
)
def test_it_does_not_build_into_firmware_that_gives_other_thrusts(module, adapter, flags, message, tmp_path):
    done = build(module.directory, adapter, tmp_path, "-O0", *flags.split())
    assert done.returncode and message in done.stderr


def test_it_reports_its_hash_and_mode_id(booted, module):
    assert "".join(f"{booted.params[f'hash{index}'].value:08x}" for index in range(8)) == module.manifest.code_hash
    assert booted.params["modeId"].value == 6
    assert not booted.writable & {"modeId", "hash0"}
    assert status(booted) == (STOCK, BOOTED, Reason.NONE)


def test_on_the_ground_no_motor_turns_and_a_request_does_not_wait_for_the_take_off(booted):
    for role in (SHADOW, ENGAGED):
        booted.set(role=role)
        go(booted, (0, 0, 0))
        assert not booted.fly(0.2).thrusts_n.any()
    assert status(booted) == (STOCK, GROUNDED, Reason.NONE)
    take_off(booted)


def test_motors_that_turn_on_a_table_are_not_flight(booted):
    booted.tamper = lambda: booted.state.__setitem__(2, 0.9)
    booted.fly(0.02)
    booted.command((1, -2, 0.5), HOVER_YAW_DEG)
    assert booted.fly(0.1).thrusts_n.any()
    booted.set(role=ENGAGED)
    assert not booted.fly(0.1).by_policy.any()
    assert status(booted) == (STOCK, GROUNDED, Reason.NONE)


def test_it_takes_over_and_hands_back_without_a_bump(hovering):
    for role in (ENGAGED, STOCK):
        hovering.set(role=role)
        flight = hovering.fly(2)
        assert (flight.by_policy[4:] == (role == ENGAGED)).all()
        assert status(hovering) == (role, ASKED, Reason.NONE)
        assert flight.thrusts_n[:200].min() > 0.4 * HOVER_N
        assert flight.thrusts_n[:20].mean() == pytest.approx(HOVER_N, rel=0.05)
        assert np.abs(flight.pos_w - HOVER_W).max() < 0.06
        assert math.degrees(hovering.body.heading_rad) == pytest.approx(HOVER_YAW_DEG, abs=5)


def test_it_flies_to_goals_and_the_stock_controller_brings_it_back_gently(engaged):
    goal_w = go(engaged, (0.8, 0.5, 0.6), yaw_deg=-170)
    assert engaged.fly(4).by_policy.all()
    assert engaged.body.pos_w == pytest.approx(goal_w, abs=0.05)
    assert math.degrees(engaged.body.heading_rad) == pytest.approx(-170, abs=8)

    engaged.set(role=STOCK)
    flight = engaged.fly(5)
    assert 0.4 * HOVER_N < flight.thrusts_n.min() < flight.thrusts_n.max() < 1.6 * HOVER_N
    assert np.linalg.norm(np.diff(flight.pos_w[::100], axis=0), axis=1).max() / 0.1 < 0.55
    assert engaged.body.pos_w == pytest.approx(HOVER_W, abs=0.05)


def test_the_stock_controller_does_not_kick_on_what_changed_while_it_was_paused(engaged):
    engaged.body.omega_b[0] = 1.0
    engaged.set(role=STOCK)
    left_less_right_n = engaged.fly(0.006).thrusts_n @ (-1, -1, 1, 1)
    assert np.ptp(left_less_right_n) < 0.08  # a kick is the whole range, 0.24


def test_gyro_noise_in_the_stock_commands_does_not_upset_the_entry(hovering):
    for _ in range(6):
        hovering.set(role=ENGAGED)
        flight = hovering.fly(0.8)
        assert np.abs(flight.pos_w - flight.pos_w[0]).max() < 0.06
        hovering.set(role=STOCK)
        hovering.fly(0.5)


@pytest.mark.parametrize(("role", "record"), [(ENGAGED, 0), (SHADOW, -1)])
def test_the_policy_is_told_what_each_rotor_has_been_doing(hovering, module, role, record):
    """Heavy, and off balance, so that every motor differs from the others and from the vehicle file."""
    hovering.body.mass_kg *= 1.15
    hovering.body.levers[:2] += [[0.003], [0.0015]]
    flown_n = hovering.fly(3).thrusts_n[-300:].mean(axis=0)
    hovering.set(role=role)
    card = [each for each in hovering.fly(0.5).card if each["role"] == role]
    throttles = columns(card, *(f"obs{index}" for index in throttle_inputs(module.task())))[record]
    assert np.polyval(VEHICLE.propulsion.thrust_curve_n[::-1], throttles) == pytest.approx(flown_n[SHUFFLE], abs=0.005)


def test_the_policy_inherits_the_trim_of_a_vehicle_that_is_off_balance(hovering):
    hovering.body.levers[:2] += [[0.003], [0.0015]]  # as if the battery sat 3 mm to one side
    hovering.fly(3)
    hovering.set(role=ENGAGED)
    flight = hovering.fly(2)
    assert flight.by_policy[4:].all()
    assert np.abs(flight.pos_w - flight.pos_w[0]).max() < 0.1


def test_a_landing_is_not_held_up_by_the_way_back(engaged):
    go(engaged, (0, 0, 0.7))
    engaged.fly(2)
    engaged.poke("planner_state", 3)
    engaged.fly(0.01)
    engaged.command((1, -2, 0.79), HOVER_YAW_DEG)
    assert engaged.fly(0.8).pos_w[-1, 2] < 1.0  # on the way back it would still be above 1.1


def test_it_follows_the_pilots_position_setpoints(engaged):
    engaged.command(goal_w := HOVER_W + np.array([-0.6, 0.7, -0.3]), yaw_deg=60)
    assert engaged.fly(4).by_policy.all()
    assert engaged.body.pos_w == pytest.approx(goal_w, abs=0.05)
    assert math.degrees(engaged.body.heading_rad) == pytest.approx(60, abs=8)


def test_a_goal_from_before_the_entry_is_forgotten(hovering):
    go(hovering, (1, 0, 0))
    hovering.fly(0.01)
    hovering.set(role=ENGAGED)
    assert np.abs(hovering.fly(1).pos_w - HOVER_W).max() < 0.06


def test_forces_keep_within_what_the_firmware_delivers(module, adapter, tmp_path):
    """With a THRUST_MIN above the vehicle's idle, and a THRUST_MAX well below its full thrust."""
    assert build(module.directory, adapter, tmp_path, "-DTHRUST_MAX=0.11f", "-DTHRUST_MIN=0.03f").returncode == 0
    cf = Crazyflie(tmp_path / "firmware.so", adapter, VEHICLE, tmp_path / "copy.so")
    cf.command(HOVER_W, HOVER_YAW_DEG)
    cf.fly(4)
    cf.set(role=ENGAGED)
    calm = cf.fly(1)
    assert FULL_N * columns(calm.card[1:], "m1", "m2", "m3", "m4").mean() == pytest.approx(HOVER_N, rel=0.02)
    cf.body.omega_b[:] = 6, -4, 0
    flight = cf.fly(2)
    assert flight.by_policy.all()
    assert (flight.thrusts_n.min(), flight.thrusts_n.max()) == pytest.approx((0.03, 0.11), abs=2e-4)


def freeze(cf):
    frozen = cf.state.copy()
    cf.tamper = lambda: np.copyto(cf.state, frozen)


FAULTS = [
    (Reason.INVALID_STATE, 0.004, lambda cf: setattr(cf, "tamper", lambda: cf.gyro.fill(np.nan))),
    (Reason.INVALID_STATE, 0.004, lambda cf: cf.poke("estimator", 1)),
    (Reason.STALE_STATE, 0.07, freeze),
    (Reason.ESTIMATOR_RESET, 0.014, lambda cf: np.add(cf.body.pos_w, (0.5, 0, 0), out=cf.body.pos_w)),
    (Reason.TIME_JUMP, 0.004, lambda cf: cf.poke("clock_us", 0, ctypes.c_uint64)),
    (Reason.RATE, 0.004, lambda cf: np.copyto(cf.body.omega_b, (0, 0, 17))),
    (Reason.BATTERY, 1.01, lambda cf: cf.poke("battery_low", 1)),
    (Reason.SETPOINT_FENCED, 0.008, lambda cf: go(cf, (3.2, 0, 0))),
    (Reason.SETPOINT_LOST, 0.008, lambda cf: go(cf, (0, math.nan, 0))),
]


@pytest.mark.parametrize(("reason", "within_s", "cause"), FAULTS, ids=[reason.name for reason, *_ in FAULTS])
def test_a_fault_hands_back_until_the_policy_is_asked_for_anew(engaged, reason, within_s, cause):
    cause(engaged)
    assert not engaged.fly(within_s).by_policy[-1]
    engaged.tamper = lambda: None
    engaged.poke("estimator", 2)
    engaged.poke("battery_low", 0)
    assert not engaged.fly(2.5).by_policy.any()
    assert status(engaged) == (STOCK, FAULTED, reason)
    assert engaged.body.pos_w == pytest.approx(HOVER_W, abs=0.1)
    engaged.set(role=ENGAGED)
    assert engaged.fly(0.1).by_policy[-1]
    assert status(engaged) == (ENGAGED, ASKED, Reason.NONE)


def test_the_fence_is_round_the_entry_point(hovering):
    hovering.set(fenceSide=0.3, role=ENGAGED)
    assert hovering.fly(0.3).by_policy[-1]
    hovering.body.vel_w[1] = 2.5
    flight = hovering.fly(0.5)
    assert flight.pos_w[flight.by_policy][-1, 1] - HOVER_W[1] == pytest.approx(0.3, abs=0.05)
    assert status(hovering) == (STOCK, FAULTED, Reason.FENCE)


def test_it_never_takes_over_with_a_fault_standing(hovering):
    for name, value, reason in (("battery_low", 1, Reason.BATTERY), ("estimator", 1, Reason.INVALID_STATE)):
        hovering.poke("battery_low", 0)
        hovering.poke(name, value)
        hovering.set(role=ENGAGED)
        assert not hovering.fly(0.1).by_policy.any()
        assert status(hovering) == (STOCK, FAULTED, reason)


OVERRIDES = {
    "level out": lambda cf: cf.command(HOVER_W, HOVER_YAW_DEG, modes=(DISABLED, DISABLED, ABSOLUTE, VELOCITY)),
    "sticks": lambda cf: cf.command(yaw_deg=HOVER_YAW_DEG, thrust=36000, modes=(DISABLED,) * 3 + (VELOCITY,)),
    "landing": lambda cf: cf.poke("planner_state", 3),
}


@pytest.mark.parametrize("override", OVERRIDES)
def test_the_pilot_takes_over_on_the_next_step(engaged, override):
    OVERRIDES[override](engaged)
    flight = engaged.fly(0.05)
    assert not flight.by_policy.any() and flight.thrusts_n.min() > 0.5 * HOVER_N
    engaged.set(role=ENGAGED)
    assert not engaged.fly(0.05).by_policy.any()
    assert status(engaged) == (STOCK, OVERRIDDEN, Reason.NONE)


def test_a_stop_cuts_the_motors_on_the_next_step(engaged):
    engaged.command(modes=(DISABLED,) * 4)
    assert not engaged.fly(0.1).thrusts_n.any()


def test_the_stock_controller_finishes_a_landing_by_setpoints(engaged):
    engaged.command((1, -2, 0), HOVER_YAW_DEG)
    flight = engaged.fly(2.5)
    assert flight.pos_w[flight.by_policy][-1, 2] == pytest.approx(0.2, abs=0.03)
    assert status(engaged) == (STOCK, GROUNDED, Reason.NONE)
    assert engaged.body.pos_w[2] < 0.03


def test_coming_back_from_another_controller_does_not_engage(engaged):
    engaged.c.controllerOutOfTreeInit()
    assert not engaged.fly(0.1).by_policy.any()


def test_a_shadow_changes_no_motor_and_outlives_its_guards(library, adapter, tmp_path):
    flights = []
    for role in (STOCK, SHADOW):
        cf = Crazyflie(library, adapter, VEHICLE, tmp_path / f"{role}.so")
        cf.set(role=role, fenceSide=0.5)
        take_off(cf).command(HOVER_W + np.array([0.8, 0, 0]), HOVER_YAW_DEG)
        flights.append(cf.fly(3))
    assert np.array_equal(*(flight.thrusts_n for flight in flights))

    card = flights[1].card
    assert len(card) == pytest.approx(150, abs=2)
    assert card[1]["phase"] != Phase.POLICY and card[1]["reason"] == Reason.SETPOINT_FENCED
    assert (card[-1]["role"], card[-1]["phase"], card[-1]["trips"]) == (SHADOW, Phase.POLICY, 1)
    assert columns(card[-1:], "goalX", "goalY", "goalZ")[0] == pytest.approx(cf.setpoint[:3])
    assert len(np.unique(columns(card[-50:], "action0"))) > 25


def test_the_card_holds_every_step_of_the_policy(engaged, module):
    goal_w = go(engaged, (0.5, -0.5, 0.3))
    flight = engaged.fly(1)
    assert len(flight.card) == 50
    observations = columns(flight.card, *(f"obs{index}" for index in range(module.inputs)))
    assert np.array_equal(module.policy(observations), columns(flight.card, *(f"action{i}" for i in range(4))))
    assert columns(flight.card[-1:], "goalX", "goalY", "goalZ")[0] == pytest.approx(goal_w)

    # The state and the motors are those of the same steps, with the motors by the firmware's numbers.
    (first,) = np.nonzero(np.isclose(flight.thrusts_n[:20, 0], FULL_N * flight.card[0]["m1"], atol=4e-6))[0][:1]
    assert columns(flight.card, "posX", "posY", "posZ") == pytest.approx(flight.pos_w[first::20], abs=0.02)
    motors = columns(flight.card, "m1", "m2", "m3", "m4")
    unclipped = motors.max(axis=1) < 0.9
    assert FULL_N * motors[unclipped] == pytest.approx(flight.thrusts_n[first::20][unclipped], abs=1e-5)


def test_the_logger_configurations_name_every_variable_within_the_firmwares_limits(booted, adapter):
    everything = {f"alula.{name}" for name in booted.logs}
    assert max(map(len, everything | {f"alula.{name}" for name in booted.params})) <= 25

    events = [part.split()[1:] for part in (adapter / "config.txt").read_text().split("on:")[1:]]
    assert set().union(*events) == everything and max(map(len, events)) <= 20

    blocks = [json.loads(path.read_text())["logconfig"]["logblock"] for path in (adapter / "radio").iterdir()]
    assert {variable["name"] for block in blocks for variable in block["variables"]} == everything
    for block in blocks:
        assert sum({"uint8_t": 1, "FP16": 2, "float": 4}[each["fetch_as"]] for each in block["variables"]) <= 26
        assert block["period"] == 20
