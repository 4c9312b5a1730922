import numpy as np
import pytest
import torch
from helpers import EXACT_WORLD
from scipy.spatial.transform import Rotation

import alula
from alula.errors import AlulaError

BODY = ("pos_w", "vel_w", "quat_wxyz", "omega_b")
NOISE_OFF = {key: 0.0 for key in EXACT_WORLD if "noise" in key}
both_engines = pytest.mark.parametrize("engine", ["fused", "genesis"])


def body(env, name):
    return env.engine.batch.read(f"state.plant.body.{name}").cpu()


def commands(steps, count, size=0.5):
    return size * (2 * torch.rand(steps, count, 4, generator=torch.Generator().manual_seed(0)) - 1)


def assert_fly_alike(first, second, tolerance):
    """For 0.4 s under the same commands."""
    for actions in commands(20, first.num_envs):
        for env in (first, second):
            env.step(actions)
        for name in BODY:
            a, b = body(first, name), body(second, name)
            assert ((a - b).abs() <= tolerance * a.abs().clamp(min=1)).all(), (name, (a - b).abs().max())
        torch.testing.assert_close(
            first.ports["observation"].cpu(), second.ports["observation"].cpu(), atol=30 * tolerance, rtol=0
        )


def test_step_follows_the_contract_and_its_results_stay_the_callers():
    env = alula.make_env(task="goto", num_envs=37, engine="fused")
    results = [env.reset(), *env.step(torch.zeros(37, 4))[:3], *env.step(np.zeros((37, 4)))[3].values()]
    assert [tuple(x.shape) for x in results[:6]] == [(37, 25), (37, 25), (37,), (37,), (37,), (37,)]
    assert [x.dtype for x in results[2:6]] == [torch.float32, torch.bool, torch.bool, torch.bool]
    kept = [x.clone() for x in results]
    env.reset()
    env.step(torch.ones(37, 4))
    assert all(map(torch.equal, results, kept))
    with pytest.raises(AlulaError, match="shape"):
        env.step(torch.zeros(4))


def test_episodes_depend_on_the_seed_and_not_on_the_batch_size():
    small, large = (alula.make_env(num_envs=count, engine="fused", seed=3) for count in (5, 600))
    first = small.reset()
    assert torch.equal(first, large.reset()[:5])
    assert not torch.equal(first, small.reset())
    assert not torch.equal(first, alula.make_env(num_envs=5, engine="fused", seed=4).reset())


@pytest.mark.parametrize(("task", "on_ground", "size"), [("goto", 0.1, 25), ("goto_plain", 0.0, 16)])
def test_starts_fill_the_stated_range(task, on_ground, size):
    env = alula.make_env(task=task, num_envs=8192, engine="fused")
    assert env.reset().shape == (8192, size)
    flying = body(env, "pos_w")[:, 2] > 0.1
    assert 1 - flying.float().mean() == pytest.approx(on_ground, abs=0.01)
    assert not body(env, "vel_w")[~flying].any() and not env.engine.batch.read("state.plant.throttle")[~flying].any()
    offsets = (env.engine.batch.read("state.goal.pos_w") - body(env, "pos_w"))[flying]
    up = Rotation.from_quat(body(env, "quat_wxyz"), scalar_first=True).apply([0, 0, 1])
    assert offsets.norm(dim=1).max() == pytest.approx(1.5, abs=0.01)
    assert body(env, "vel_w").norm(dim=1).max() == pytest.approx(1.0, abs=0.01)
    assert np.degrees(np.arccos(up[:, 2].min())) == pytest.approx(45, abs=0.1)


@pytest.mark.parametrize(("away_at", "success"), [(None, True), (199, True), (200, False), (249, False)])
def test_success_is_the_whole_last_second_within_a_tenth_of_a_metre(away_at, success):
    env = alula.make_env(num_envs=16, engine="fused", ground_starts=0.0, world=EXACT_WORLD)
    write, goal = env.engine.batch.write, env.engine.batch.read("state.goal.pos_w")
    for step in range(250):
        write("state.plant.body.pos_w", goal + torch.tensor([0.11 if step == away_at else 0.09, 0, 0]))
        write("state.plant.body.vel_w", torch.zeros(3))
        _, _, done, info = env.step(torch.zeros(16, 4))
        assert done.tolist() == info["time_outs"].tolist() == [step == 249] * 16
    assert info["success"].tolist() == [success] * 16


@both_engines
def test_falling_to_the_ground_is_a_failure_and_the_row_restarts_at_once(engine):
    env = alula.make_env(num_envs=16, engine=engine, ground_starts=1.0)
    ended = torch.zeros(16, dtype=torch.bool)
    for step in range(150):
        observation, _, done, info = env.step(torch.tensor([[0.8 if step < 25 else -1, 0, 0, 0]] * 16))
        assert not info["time_outs"].any() and not info["success"].any() and (step > 25 or not done.any())
        assert not observation[done, 12:16].any()  # the last action of a new episode
        ended |= done
    assert ended.all()


@both_engines
def test_a_diverged_environment_restarts_alone_and_passes_no_nan_on(engine):
    hurt, sound = (alula.make_env(num_envs=16, engine=engine) for _ in range(2))
    for step, actions in enumerate(commands(15, 16, 0.2)):
        expected = sound.step(actions)[0]
        if step == 2:
            actions[0, 1], actions[1, 0] = torch.nan, torch.inf
            for row, name, value in ((2, "body.vel_w", torch.nan), (3, "throttle", 1e30), (4, "airframe.wind_w", 1e18)):
                values = hurt.engine.batch.read(f"state.plant.{name}")
                values[row] = value
                hurt.engine.batch.write(f"state.plant.{name}", values)
        observation, reward, done, info = hurt.step(actions)
        assert done.tolist() == [step == 2 and row < 5 for row in range(16)] and not info["time_outs"].any()
        assert all(values.isfinite().all() for values in (observation, reward, info["privileged"]))
        torch.testing.assert_close(observation[5:], expected[5:], atol=1e-4, rtol=0)


@pytest.mark.parametrize("vehicle", ["crazyflie", "astro_max", pytest.param("x500", marks=pytest.mark.slow)])
def test_the_engines_agree_in_free_flight(vehicle):
    settings = {"num_envs": 16, "vehicle": vehicle, "ground_starts": 0.0, "world": NOISE_OFF}
    assert_fly_alike(alula.make_env(engine="fused", **settings), alula.make_env(engine="genesis", **settings), 1e-3)


def test_genesis_views_do_what_its_public_calls_do():
    ours, public = (alula.make_env(num_envs=16, ground_starts=0.5).engine.scene for _ in range(2))
    for wrench in commands(20, 32).view(20, 16, 8):
        ours.load[:] = load = torch.cat([0.2 * wrench[:, :3], 1e-4 * wrench[:, 3:6]], 1)
        ours.step()
        public.solver.control_dofs_force(load)
        public.scene.step()
    torch.testing.assert_close(ours.pose, public.solver.get_qpos())
    torch.testing.assert_close(ours.twist, public.solver.get_dofs_velocity(), atol=2e-4, rtol=0)


@both_engines
def test_the_torch_form_that_a_gpu_runs_agrees_with_the_tvm_form(engine):
    assert_fly_alike(*(alula.make_env(num_envs=16, engine=engine, kernels=form) for form in ("tvm", "torch")), 1e-4)


@pytest.mark.slow
def test_the_compiled_torch_form_agrees_too():
    assert_fly_alike(
        *(alula.make_env(num_envs=16, engine="fused", kernels=form) for form in ("tvm", "torch_compiled")), 1e-4
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_agrees_with_the_cpu():
    on_cpu, on_gpu = (
        alula.make_env(num_envs=16, engine="fused", kernels="torch" if device == "cpu" else "auto", device=device)
        for device in ("cpu", "cuda")
    )
    assert_fly_alike(on_cpu, on_gpu, 1e-4)


@pytest.mark.parametrize("engine", ["fused", pytest.param("genesis", marks=pytest.mark.slow)])
def test_the_final_observation_is_what_a_longer_episode_would_have_shown(engine):
    short = alula.make_env(16, engine=engine, final_observations=True)
    longer = alula.make_env(16, engine=engine)
    short.end_by(torch.tensor([3, 250] * 8))
    for actions in commands(3, 16):
        (observation, _, done, info), (expected, _, _, more) = short.step(actions), longer.step(actions)
        torch.testing.assert_close(info["final_observation"], expected, atol=1e-4, rtol=0)
        torch.testing.assert_close(info["final_privileged"], more["privileged"], atol=1e-4, rtol=0)
    assert done.tolist() == [True, False] * 8 == ((observation - expected).abs().amax(1) > 1e-4).tolist()
    assert short.finished_episodes()["length"].tolist() == [3] * 8
    assert short.step(torch.full((16, 4), torch.nan))[3]["final_observation"].isfinite().all()


@pytest.mark.filterwarnings("error")
def test_any_kind_of_array_is_the_same_action_and_the_raw_state_is_behind_the_observation():
    env, actions = alula.make_env(16, task="goto_plain", engine="fused", control_dt=0.004), commands(1, 16)[0]
    array = actions.numpy()
    forms = [
        actions.double().requires_grad_(),
        array.tolist(),
        array[::-1].copy()[::-1],
        np.broadcast_to(array, (16, 4)),
    ]
    env.reset(0)
    before_w = env.state()["vel_w"]
    observations = [(env.reset(0), env.step(form))[1][0] for form in forms]
    assert all(torch.equal(observation, observations[0]) for observation in observations)
    state, columns = env.state(), env.observation_layout
    to_body = Rotation.from_quat(state["quat_wxyz"], scalar_first=True).inv()
    sensed_w = 1.5 * state["vel_w"] - 0.5 * before_w  # at the end of the one physics step, not its middle
    np.testing.assert_allclose(observations[0][:, columns["vel_b"]], to_body.apply(sensed_w.numpy()), atol=1e-5)
    assert torch.equal(observations[0][:, columns["last_action"]], actions) and (state["steps"] == 1).all()
