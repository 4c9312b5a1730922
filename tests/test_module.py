import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from scipy.spatial.transform import Rotation

from alula import AlulaError, load_module

HOVERING = {
    "pos_w": (0, 0, 1),
    "vel_w": (0, 0, 0),
    "quat_wxyz": (1, 0, 0, 0),
    "omega_b": (0, 0, 0),
    "setpoint": (0, 0, 1),
}


def fly(module, rate_hz, setpoint, seconds=5.0, start_s=0.0, heading_rad=0.0, request="use_policy"):
    """In a simulator that shares no code with ours: thrust = kf * speed², with the lag on the speed."""
    vehicle, dt_s = module.vehicle, 0.001
    motor, inertia = vehicle.propulsion, np.array(vehicle.inertia_kg_m2)
    levers = np.array(
        [(r.pos_b[1], -r.pos_b[0], motor.torque_per_thrust_m * (1 if r.spin == "cw" else -1)) for r in vehicle.rotors]
    )
    pos, vel, omega, attitude = np.array([0, 0, 1.0]), np.zeros(3), np.zeros(3), Rotation.from_euler("x", 0.4)
    speeds = np.full(4, np.sqrt(vehicle.mass_kg * 9.81 / 4 / motor.thrust_coefficient))
    module.reset()
    module.request(request)
    for tick in range(round(seconds / dt_s)):
        if tick % (1000 // rate_hz) == 0:
            state = {"pos_w": pos, "vel_w": vel, "quat_wxyz": attitude.as_quat(scalar_first=True), "omega_b": omega}
            motors = module.step(time_s=start_s + tick * dt_s, setpoint=setpoint, heading_rad=heading_rad, **state)
        speeds += (module.rotor_speeds(motors) - speeds) * dt_s / motor.lag_up_s
        thrusts = motor.thrust_coefficient * speeds**2
        vel += (attitude.apply([0, 0, thrusts.sum() / vehicle.mass_kg]) - [0, 0, 9.81]) * dt_s
        omega += (thrusts @ levers - np.cross(omega, inertia * omega)) / inertia * dt_s
        pos, attitude = pos + vel * dt_s, attitude * Rotation.from_rotvec(omega * dt_s)
    return pos, attitude.as_euler("ZYX")[0]


@pytest.mark.parametrize(("rate_hz", "start_s"), [(100, 0), (250, 2**32 / 1e6 - 1), (1000, 1.8e9)])
@pytest.mark.parametrize("mode", ["policy", "fallback"])
def test_it_flies_another_simulator_at_any_rate_and_across_a_clock_wrap(module, rate_hz, start_s, mode):
    pos, yaw = fly(module, rate_hz, (1, -0.5, 1.5), 6.0, start_s, heading_rad=2.0, request=f"use_{mode}")
    assert module.mode == mode
    assert np.linalg.norm(pos - [1, -0.5, 1.5]) < 0.01 and yaw == pytest.approx(2.0, abs=0.1)


def test_it_reaches_a_goal_far_beyond_those_it_trained_on(demo):
    pos, _ = fly(load_module(demo.module), 250, lambda _: (12, 5, 4), seconds=16)
    assert np.linalg.norm(pos - [12, 5, 4]) < 0.01


def test_motors_turn_only_while_armed(demo):
    module = load_module(demo.module)
    assert module.mode == "disarmed" and not module.step(time_s=0, **HOVERING).any()
    module.reset()
    np.testing.assert_allclose(module.step(time_s=0.004, **HOVERING), module.vehicle.hover_motors, atol=0.05)
    assert module.mode == "policy"
    module.disarm()
    assert module.mode == "disarmed" and not module.step(time_s=0.008, **HOVERING).any()


def test_policy_means_what_the_onnx_file_means(demo):
    import torch

    import alula

    env, module = alula.make_env(num_envs=512, engine="fused", seed=9), load_module(demo.module)
    observation = env.reset()
    for _ in range(20):
        observation = env.step(torch.from_numpy(module.policy(observation)))[0]
    expected = onnxruntime.InferenceSession(demo.run / "policy.onnx").run(None, {"observation": observation.numpy()})[0]
    assert np.sqrt(np.mean((module.policy(observation) - expected) ** 2)) < 0.01


def test_loading_a_module_and_talking_mavlink_import_nothing_heavy(demo):
    program = "import sys, alula, alula.cli, alula.firmware_bridge.bench_link\n"
    program += "alula.load_module(sys.argv[1]).reset(); print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", program, demo.module], text=True).split()
    assert "alula.firmware_bridge.module" in imported and not {"torch", "genesis", "tvm"} & set(imported)


@pytest.mark.parametrize("name", ["alula_module.c", "firmware.elf", "task.json", "manifest.json"])
def test_a_changed_module_is_refused(demo, name, tmp_path):
    shutil.copytree(demo.module, tmp_path / "module")
    path = tmp_path / "module" / name
    path.write_bytes(path.read_bytes().replace(b"crazyflie", b"other") + b" ")
    with pytest.raises(AlulaError, match=f"{name} has changed"):
        load_module(tmp_path / "module")
