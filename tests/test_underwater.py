"""The submersible against closed forms, on both engines."""

import math

import numpy as np
import pytest
import torch
import yaml
from conftest import alula as command
from conftest import alula_json
from scipy.spatial.transform import Rotation

import alula
from alula.errors import AlulaError
from alula.pipeline import run_pipeline
from alula.vehicle import World, load_craft

ROV = load_craft("bluerov2_arm")
STILL = {
    key: 0.0 for key in World.model_fields if "spread" in key or "noise" in key or key in ("delay_s", "current_m_s")
}
FAST = {"control_dt": 1 / 150, "sim_dt": 1 / 600}
# A scene with joints takes Genesis minutes to compile on a new machine.
both_engines = pytest.mark.parametrize("engine", ["fused", pytest.param("genesis", marks=pytest.mark.slow)])

RELEASED = """
from alula.tasks import *

class Released(StationKeeping):
    level = StationKeeping.level | {"roll_rad": 0.0, "pitch_rad": 0.0, "yaw_rad": 0.0}

    def reset(self, random, level):
        quat = self.example_body.quat_wxyz
        for name, axis in (("yaw_rad", [0, 0, 1]), ("pitch_rad", [0, 1, 0]), ("roll_rad", [1, 0, 0])):
            quat = quat_multiply(quat, quat_about(Vec(axis), level[name]))
        body = replace(self.example_body, pos_w=Vec([0, 0, -5]), quat_wxyz=quat)
        return replace(super().reset(random, level), body=body)

    def failed(self, step):
        return False
"""


def released(folder, engine, dynamics, **changes):
    values = ROV.model_dump(mode="json") | changes
    (folder / "rov.yaml").write_text(yaml.safe_dump(values | {"dynamics": values["dynamics"] | dynamics}))
    (folder / "task.py").write_text(RELEASED)
    return alula.make_env(
        16, task=str(folder), vehicle=str(folder / "rov.yaml"), engine=engine, world=STILL, episode_s=30, **FAST
    )


def flown(env, seconds, level=(), **action):
    env.set_level(dict(level))
    env.reset()
    row = torch.tensor([action.get(name, 0.0) for name in env.task.actions])
    rows = [env.state()["raw"][0]]
    for _ in range(round(seconds * 150)):
        env.step(row.expand(16, -1))
        rows.append(env.state()["raw"][0])
    return torch.stack(rows).double().numpy()


@pytest.fixture(scope="module", params=["fused", pytest.param("genesis", marks=pytest.mark.slow)])
def hull(request, tmp_path_factory):
    """The published hull, neutrally buoyant, with a weightless flywheel for an arm, and free to yaw."""
    wheel = ROV.arm[0].model_dump(mode="json") | {"joint_pos": [0, 0, 0], "centre": [0, 0, 0], "axis": [0, 0, 1]}
    wheel |= {"mass_kg": 1e-4, "radius_m": 1e-4, "inertia_kg_m2": [0.05, 0.05, 0.1]}
    dynamics = {"volume_m3": 0.0135, "quadratic_damping": [141, 217, 190, 1.19, 0.47, 0]}
    return released(tmp_path_factory.mktemp("hull"), request.param, dynamics, arm=[wheel])


@pytest.mark.parametrize(("axis", "thrusters"), [(0, 4 * math.sqrt(0.5)), (1, 4 * math.sqrt(0.5)), (2, 4)])
def test_terminal_speed_is_where_damping_takes_all_the_thrust(hull, axis, thrusters):
    raw = flown(hull, 5, **{("surge", "sway", "heave")[axis]: 0.15})
    linear, quadratic = ROV.dynamics.linear_damping[axis], ROV.dynamics.quadratic_damping[axis]
    speed_m_s = (math.sqrt(linear**2 + 4 * quadratic * 0.15 * thrusters * 30.4) - linear) / (2 * quadratic)
    assert raw[-1, 6:9] == pytest.approx(np.eye(3)[axis] * speed_m_s, abs=1e-3)
    assert raw[-1, axis] - raw[0, axis] > 0.5  # north, east, and down


@pytest.mark.parametrize(("axis", "added_kg"), [(0, 6.36), (1, 7.12), (2, 18.68)])
def test_it_gathers_speed_as_a_body_with_its_added_mass_whichever_way_it_faces(hull, axis, added_kg):
    speeds = flown(hull, 0.6, {"yaw_rad": 1.0}, **{("surge", "sway", "heave")[axis]: 0.1})[:, 6 + axis]
    linear, quadratic = ROV.dynamics.linear_damping[axis], ROV.dynamics.quadratic_damping[axis]
    thrust_n_s = 0.1 * ROV.full_wrench[axis] * (0.6 - 0.076 * (1 - math.exp(-0.6 / 0.076)))
    drag_n_s = np.trapezoid(linear * speeds + quadratic * speeds**2, dx=1 / 150)
    assert (thrust_n_s - drag_n_s) / speeds[-1] == pytest.approx(13.5 + added_kg, rel=0.01)


def test_it_rights_itself_with_the_period_of_a_pendulum(hull):
    roll = flown(hull, 8, {"roll_rad": 0.03})[:, 3]
    crossings_s = np.flatnonzero(np.diff(np.sign(roll))) / 150
    assert 2 * np.diff(crossings_s).mean() == pytest.approx(
        math.tau * math.sqrt(0.499 / (13.5 * 9.81 * 0.01)), rel=0.005
    )


def test_a_turning_joint_turns_the_hull_the_other_way(hull):
    *_, yaw_ned, joint_rad, rate = flown(hull, 2, joint1=1.0)[-1, [5, 12, 13]]
    assert rate == pytest.approx(0.5, rel=1e-3)
    assert yaw_ned == pytest.approx(joint_rad * 0.1 / (0.37 + 0.222 + 0.1), rel=0.005)


def test_the_raw_state_is_north_east_down(hull):
    raw = flown(hull, 0, {"roll_rad": 0.1, "pitch_rad": 0.2, "yaw_rad": 0.3})[0]
    assert raw[:6] == pytest.approx([0, 0, 5, 0.1, -0.2, -0.3], abs=1e-5)
    moving = flown(hull, 0.5, {"pitch_rad": 0.4, "yaw_rad": 1.0}, surge=0.3, sway=0.2, yaw=0.05)
    vel_ned = Rotation.from_euler("ZYX", moving[-1, 5:2:-1]).apply(moving[-1, 6:9])
    assert vel_ned == pytest.approx((moving[-1, :3] - moving[-2, :3]) * 150, abs=2e-3)
    assert moving[-1, 11] > 0.1


def centre_ned(raw):
    turn = Rotation.from_euler("ZYX", raw[5:2:-1]) * Rotation.from_euler("x", math.pi)
    joint, moment = raw[:3], ROV.mass_kg * raw[:3]
    for link, angle_rad in zip(ROV.arm, raw[12:17], strict=True):
        joint = joint + turn.apply(link.joint_pos)
        turn = turn * Rotation.from_rotvec(np.multiply(link.axis, angle_rad))
        moment = moment + link.mass_kg * (joint + turn.apply(link.centre))
    return moment / (ROV.mass_kg + sum(link.mass_kg for link in ROV.arm))


@both_engines
def test_without_water_the_arm_moves_the_hull_and_not_their_centre_of_mass(tmp_path, engine):
    none = {"water_kg_m3": 1e-9} | {name: [0] * 6 for name in ("added_mass", "linear_damping", "quadratic_damping")}
    raw = flown(released(tmp_path, engine, none), 2, joint1=1.0, joint2=1.0, joint3=-1.0, joint4=0.5, joint5=0.4)
    assert raw.shape[1] == 22
    assert np.linalg.norm(raw[-1, :2]) > 0.004 and np.abs(raw[-1, 3:6]).max() > 0.05
    assert centre_ned(raw[-1])[:2] == pytest.approx(centre_ned(raw[0])[:2], abs=5e-5)


@pytest.mark.slow
@pytest.mark.parametrize("periods", [{}, FAST])
def test_genesis_and_the_fused_engine_agree(periods):
    fused, genesis = (alula.make_env(16, vehicle="bluerov2_arm", engine=e, **periods) for e in ("fused", "genesis"))
    for actions in torch.randn(5, 16, 11, generator=torch.Generator().manual_seed(0)).repeat_interleave(10, 0):
        for env in (fused, genesis):
            env.step(0.5 * actions)
    torch.testing.assert_close(fused.state(), genesis.state(), atol=2e-3, rtol=0)


def test_a_current_carries_it_along_and_the_curriculum_stills_it():
    env = alula.make_env(64, task="station_keeping", engine="fused")
    for _ in range(290):
        env.step(torch.zeros(64, 11))
    assert 0.2 < env.state()["current_w"].norm(dim=1).max() <= 0.3
    env.set_level({"current": 0.0})
    env.reset()
    assert not env.state()["current_w"].any()


def test_what_it_cannot_do_is_refused_by_name(tmp_path):
    values = yaml.safe_load(command("vehicle", "show", "bluerov2_arm", "--yaml").stdout)
    (tmp_path / "dry.yaml").write_text(yaml.safe_dump({key: values[key] for key in values.keys() - {"dynamics"}}))
    for settings, message in [
        ({"vehicle": str(tmp_path / "dry.yaml")}, "no dynamics profile"),
        ({"vehicle": "bluerov2_arm", "task": "goto"}, "Try task=station_keeping"),
        ({"vehicle": "x500", "task": "station_keeping"}, "Try task=goto"),
        ({"vehicle": "bluerov2_arm", "actions": "motors"}, "setting for multirotors"),
    ]:
        with pytest.raises(AlulaError, match=message):
            alula.make_env(16, engine="fused", **settings)
    with pytest.raises(AlulaError, match="takes a multirotor"):
        run_pipeline({"vehicle": "bluerov2_arm"}, tmp_path / "demo")


@pytest.mark.slow
def test_it_learns_to_keep_station_and_its_network_compiles(tmp_path):
    assert alula_json("train", "vehicle=bluerov2_arm", "--out", tmp_path / "run")["success"] >= 0.95
    assert alula_json("compile", tmp_path / "run", "--out", tmp_path / "module")["step_cycles"] is None
    assert alula_json("eval", tmp_path / "module", "engine=fused")["success"] >= 0.95
