"""Policies from elsewhere. What they observe and command is checked against SciPy and first principles."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from bench_helpers import failed, flown
from conftest import alula, alula_json
from helpers import run_law
from scipy.spatial.transform import Rotation
from untrained import host_module, linear

from alula import AlulaError, load_vehicle
from alula.compile.interface import Interface, Output, interface_task
from alula.control.foreign_observation import ObservedField, atan2
from alula.control.state import Goal, Motion
from alula.kernels import Vec, apply, concat, lift

ROOT = Path(__file__).parents[1]
POLICIES = ROOT.parent / "shared" / "data" / "policies"
RAPTOR = yaml.safe_load((ROOT / "examples" / "raptor" / "interface.yaml").read_text())
FLIP = np.diag([1.0, -1.0, -1.0])
X500 = load_vehicle("x500")


def task_of(tmp_path, inputs=22, outputs=4, **changes):
    (tmp_path / "interface.yaml").write_text(yaml.safe_dump(RAPTOR | changes))
    return interface_task(tmp_path / "interface.yaml", inputs, outputs)


def engaged(task, estimate):
    return apply(task.engage, estimate=estimate, flying=lift(True, "bool"))["memory"]


def observed(task, states, heading_rad):
    def law(state):
        estimate, goal = Motion(state[:3], state[3:6], state[6:10], state[10:]), Goal(Vec([1, 2, 3]), lift(heading_rad))
        found = apply(task.observe, memory=engaged(task, estimate), estimate=estimate, goal=goal, dt_s=0.01)
        return found["observation"]

    return run_law(law, state=states)


def test_atan2():
    y, x = np.vstack([np.random.default_rng(0).normal(size=(2000, 2)), [[0, 1], [1, 0], [0, -1], [0, 0]]]).T
    found = run_law(lambda y, x: {"angle": atan2(y[0], x[0])}, y=y[:, None], x=x[:, None])["angle"][:, 0]
    np.testing.assert_allclose(found, np.arctan2(y, x), atol=1e-6)


@pytest.mark.parametrize("axes", ["flu", "frd"])
def test_every_field_is_what_the_manual_says(tmp_path, axes):
    fields = [
        {"value": "position", "frame": "world", "clip": 0.2, "scale": [1, 2, 3], "offset": 0.5},
        {"value": "goal", "frame": "body"},
        {"value": "velocity", "frame": "world", "take": [2, 0]},
        {"value": "angular_velocity", "frame": "world"},
        *({"value": name} for name in ("rotation", "quaternion_xyzw", "quaternion_wxyz", "euler", "gravity")),
        {"value": "constant", "offset": [7, 8]},
    ]
    task = task_of(tmp_path, 36, observation=fields, axes=axes, heading_clip_deg=180)
    rng, attitude = np.random.default_rng(0), Rotation.random(200, rng=0)
    pos_w, vel_w, omega_b = rng.uniform(-0.5, 0.5, (3, 200, 3))
    found = observed(
        task, np.hstack([np.add(pos_w, [1, 2, 3]), vel_w, attitude.as_quat(scalar_first=True), omega_b]), 2.0
    )

    flip, pos_w = FLIP if axes == "frd" else np.eye(3), pos_w + vel_w * task.world.estimate_age_s
    into_world = flip @ Rotation.from_euler("z", -2.0).as_matrix()
    rotation = Rotation.from_matrix(into_world @ attitude.as_matrix() @ flip)
    expected = {
        "position": (pos_w @ into_world.T).clip(-0.2, 0.2) * [1, 2, 3] + 0.5,
        "goal": attitude.inv().apply(-pos_w) @ flip,
        "velocity": (vel_w @ into_world.T)[:, [2, 0]],
        "angular_velocity": attitude.apply(omega_b) @ into_world.T,
        "rotation": rotation.as_matrix().reshape(-1, 9),
        "quaternion_xyzw": rotation.as_quat(canonical=True),
        "quaternion_wxyz": rotation.as_quat(canonical=True, scalar_first=True),
        "euler": rotation.as_euler("ZYX")[:, ::-1],
        "gravity": attitude.inv().apply([0, 0, -1]) @ flip,
        "constant": np.tile([7, 8], (200, 1)),
    }
    assert list(task.observation_layout) == list(expected)
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, atol=2e-5, err_msg=name)


def test_a_far_heading_is_brought_near(tmp_path):
    task = task_of(tmp_path, 1, observation=[{"value": "euler", "take": 2}])
    yaws_deg = np.array([-170, -20, 25, 100])
    states = np.zeros((4, 13))
    states[:, 6:10] = Rotation.from_euler("z", yaws_deg[:, None], degrees=True).as_quat(scalar_first=True)
    np.testing.assert_allclose(np.degrees(observed(task, states, 0.0)["euler"][:, 0]), [-30, -20, 25, 30], atol=1e-3)


def test_earlier_actions_are_kept_in_order(tmp_path):
    task = task_of(tmp_path, 2, observation=[{"value": "last_action", "steps_ago": age, "take": 0} for age in (1, 3)])

    def law(actions):
        rest, seen = Motion.at_rest(), []
        memory = engaged(task, rest)
        for action in actions:
            given = Vec([action] * 4)
            memory = apply(task.actuate, memory=memory, action=given, omega_b=rest.omega_b, dt_s=0.01)["memory"]
            found = apply(task.observe, memory=memory, estimate=rest, goal=Goal.origin(), dt_s=0.01)
            memory, seen = found["memory"], [*seen, *found["observation"].values()]
        return {"seen": concat(*seen)}

    assert run_law(law, actions=[[0.25, 5, 0.5, 0.75]])["seen"].tolist() == [[0.25, 0, 1, 0, 0.5, 0.25, 0.75, 1]]


@pytest.mark.parametrize(
    ("value", "scale", "newtons"),
    [
        ("rotor_throttle", 0.2, lambda throttle: 8.54858 * throttle**2),
        ("rotor_thrust_n", 2, lambda thrust: thrust),
        ("rotor_thrust_fraction", -0.2, lambda fraction: 8.54858 * fraction),
        ("rotor_speed_rad_s", 200, lambda speed: 8.54858e-6 * speed**2),
        ("rotor_speed_rpm", 2000, lambda rpm: 8.54858e-6 * (rpm * np.pi / 30) ** 2),
    ],
)
def test_each_output_drives_the_rotor_that_it_names(tmp_path, value, scale, newtons):
    offset = 3.5 * abs(scale)
    task = task_of(
        tmp_path, action=[each | {"value": value, "scale": scale, "offset": offset} for each in RAPTOR["action"]]
    )

    def law(action):
        memory, still = engaged(task, Motion.at_rest()), Vec.zeros(3)
        motors = apply(task.actuate, memory=memory, action=action, omega_b=still, dt_s=0.01)["motors"]
        return {"motors": motors, "again": task.mode.from_rates(task.mode.to_rates(action, still), still)}

    action = np.array([[0.3, -0.2, 0.1, 0.5]])
    found = run_law(law, action=action)
    # The X500's rotors are front right, rear left, front left, rear right.
    expected_n = newtons(offset + scale * action[:, [0, 2, 3, 1]])
    np.testing.assert_allclose(found["motors"] * X500.propulsion.full_thrust_n, expected_n, rtol=1e-5)
    np.testing.assert_allclose(found["again"], action, atol=1e-4)


def test_torques_are_delivered_in_the_policys_axes(tmp_path):
    names = "yaw_torque_nm", "thrust_m_s2", "roll_torque_nm", "pitch_torque_nm"
    task = task_of(tmp_path, axes="frd", action_clip=[-20, 20], action=[{"value": name} for name in names])

    def law(action):
        mode, still = task.mode, Vec.zeros(3)
        return {"motors": mode.wanted(mode.begin(still), Vec([0.7] * 4), action, still, lift(1e3))[1]}

    thrusts_n = run_law(law, action=[[0.02, 11.0, 0.3, -0.2]])["motors"][0] * X500.propulsion.full_thrust_n
    np.testing.assert_allclose(X500.effectiveness @ thrusts_n, [11 * X500.mass_kg, 0.3, 0.2, -0.02], atol=2e-3)


@pytest.fixture(scope="module")
def textbook(tmp_path_factory):
    """A linear controller in north-east-down, with its outputs in an odd order and no yaw rate."""
    directory = tmp_path_factory.mktemp("textbook")
    fields = [{"value": "goal", "frame": "world"}, {"value": "velocity", "frame": "world"}, {"value": "euler"}]
    outputs = [{"value": "pitch_rate_rad_s"}, {"value": "thrust_m_s2", "offset": "hover"}, {"value": "roll_rate_rad_s"}]
    task = task_of(directory, 9, 3, axes="frd", rate_hz=50, observation=fields, action=outputs, action_clip=[-4, 4])
    gains = [[-1, 0, 0, 1.2, 0, 0, 0, -6, 0], [0, 0, -6, 0, 0, 4, 0, 0, 0], [0, 1, 0, 0, -1.2, 0, -6, 0, 0]]
    return host_module(directory, task, linear(np.array(gains)))


@pytest.mark.parametrize("name", ["hand_over", "bad_policy"])
def test_a_controller_from_a_textbook_flies_under_the_supervisor(textbook, name):
    assert failed(flown(textbook, name)[1]) == []


def test_the_module_holds_the_heading_for_it(textbook):
    from bench_helpers import scenario

    log, result = flown(
        textbook,
        scenario({"at_s": 0, "goal_w": (0, 0, 2)}, duration_s=9, start={"pos_w": (0, 0, 2), "heading_deg": 150}),
    )
    assert result.passed and abs(log.truth[-1, 9]) < 0.02


def changed(key, index, **changes):
    return {key: [each | changes if at == index else each for at, each in enumerate(RAPTOR[key])]}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            changed("observation", 2, value="velocty"),
            "observation.2.value: there is no 'velocty'. Did you mean 'velocity'",
        ),
        (changed("observation", 0, frame=None), "position needs `frame: world` or `frame: body`"),
        (changed("observation", 1, frame="body"), "rotation takes no frame"),
        (changed("observation", 1, take=[9]), "observation.1: take counts from 0, and rotation has 9"),
        (changed("observation", 0, clip=[-1, 1]), "write 1 for ±1"),
        (changed("observation", 0, scale=[1, 2]), "scale must be one number, or 3"),
        (changed("observation", 0, sclae=2), "Did you mean 'scale'"),
        (changed("observation", 1, take=[0]), "has 22 inputs, but .* has 14: position 3, rotation 1, velocity 3"),
        (changed("action", 1, spin="ccw"), "motor 2 is 135° right of the nose and spins ccw: the vehicle has no such"),
        (changed("action", 2, at="front_right"), "motor 3 is 45° right"),
        (changed("action", 0, at=None), "say which rotor"),
        (changed("action", 0, at="frnt_right"), "Did you mean 'front_right'"),
        (changed("action", 0, value="rotor_thrust_n"), "one and the same rotor_ value"),
        (changed("action", 3, offset=0), "action.3 runs from -0.5 to 0.5, but x500 hovers at rotor_throttle = 0.7695"),
        (changed("action", 3, scale=0), "scale cannot be zero"),
        ({"action": RAPTOR["action"][:3]}, "has 4 outputs, but the action in .* lists 3"),
        ({"action_clip": [1, -1]}, "the lowest output, then the highest"),
        ({"vehicle": "mine.yaml"}, "neither a built-in vehicle nor a file"),
        ({"format_version": 2}, "Upgrade Alula"),
    ],
)
def test_a_mistake_is_named(tmp_path, changes, message):
    with pytest.raises(AlulaError, match=message):
        task_of(tmp_path, **changes)


@pytest.mark.parametrize("rate_hz", [10, 30, 48, 100, 250, 400, 1000])
def test_any_rate_is_a_whole_number_of_ticks(tmp_path, rate_hz):
    task = task_of(tmp_path, rate_hz=rate_hz)
    assert task.control_dt == pytest.approx(1 / rate_hz, rel=1e-3) and task.sim_dt <= 0.004


def test_the_manual_shows_the_example_and_names_every_key():
    text = (ROOT / "docs" / "interface.md").read_text()
    assert yaml.safe_load(re.findall(r"```yaml\n(.*?)```", text, re.DOTALL)[0]) == RAPTOR
    assert all(f"`{key}`" in text for schema in (Interface, ObservedField, Output) for key in schema.model_fields)


@pytest.mark.slow
@pytest.mark.skipif(not POLICIES.exists(), reason="../shared/data/policies is absent")
def test_raptor_flies_the_bench(tmp_path):
    example, onnx = ROOT / "examples" / "raptor", tmp_path / "raptor.onnx"
    subprocess.run([sys.executable, example / "to_onnx.py", POLICIES / "raptor_checkpoint.h5", onnx], check=True)
    alula("compile", onnx, "--interface", example / "interface.yaml", "--out", tmp_path / "module")
    result = alula_json("hil", tmp_path / "module", "--scenario", "tour")
    assert result["passed"] and result["bit_exact"] and result["scenarios"]["tour"]["policy_fraction"] == 1
