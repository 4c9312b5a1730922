"""Our reverse differentiation against torch's autograd, from single operations up to a whole stretch of flight."""

import numpy as np
import pytest
import torch

from alula.errors import AlulaError
from alula.kernels import Vec, clamp, concat, cos, exp, limited, maximum, norm, sin, sqrt, tanh, trace, where
from alula.kernels.adjoint import gradient
from alula.kernels.batch import Batch
from alula.kernels.layout import Stage
from alula.kernels.torch_form import evaluate
from alula.sim.env import Env
from alula.sim.episode import Episodes
from alula.sim.fused import tick_stage
from alula.sim.goto import GoTo
from alula.sim.tasks import trace_task
from alula.train.agent import Agent
from alula.train.bptt import Bptt
from alula.train.options import BpttSettings
from alula.train.settings import resolve_training


def pulled_back(law, x, weights, form):
    graph = trace(lambda x, w: {"grad": gradient(law(x), w, x)}, x=Vec.zeros(x.shape[1]), w=Vec.zeros(weights.shape[1]))
    batch = Batch({"run": [Stage(graph)]}, len(x), form)
    batch.ports["x"][:], batch.ports["w"][:] = x, weights
    batch.run["run"]()
    return batch.ports["grad"]


def test_the_functions_have_the_slopes_of_torchs_own():
    x, weights = 3 * torch.randn(2, 200, 6, generator=torch.Generator().manual_seed(0))
    ours = (sin, cos, exp, tanh, lambda v: sqrt(abs(v)), lambda v: clamp(v, -1.0, 2.0))
    theirs = (torch.sin, torch.cos, torch.exp, torch.tanh, lambda v: v.abs().sqrt(), lambda v: v.clamp(-1, 2))
    found = pulled_back(lambda x: Vec(f(v) for f, v in zip(ours, x, strict=True)), x, weights, "tvm")
    x.requires_grad_()
    torch.stack([f(v) for f, v in zip(theirs, x.T, strict=True)], 1).backward(weights)
    torch.testing.assert_close(found, x.grad, atol=2e-4, rtol=2e-4)


@pytest.mark.parametrize("seed", range(20))
def test_a_random_law_has_autograds_gradient(seed):
    operations = (
        lambda a, b: a + b,
        lambda a, b: a - b,
        lambda a, b: a * tanh(b),
        lambda a, b: a / (1.5 + sin(b)),
        lambda a, b: sqrt(a * a + b * b + 0.1),
        lambda a, b: where(a < b, abs(a), -b),
        maximum,
    )

    def law(x):
        values, rng = list(x), np.random.default_rng(seed)
        for _ in range(25):
            values.append(
                operations[rng.integers(len(operations))](*(values[i] for i in rng.integers(len(values), size=2)))
            )
        return Vec(values[-3:])

    x, weights = torch.randn(2, 50, 3, generator=torch.Generator().manual_seed(seed))
    found = pulled_back(law, x, weights, "torch")
    evaluate(trace(lambda x: {"y": law(x)}, x=Vec.zeros(3)), {"x": x.requires_grad_().T})["y"].backward(weights.T)
    torch.testing.assert_close(found, x.grad, atol=1e-4, rtol=1e-4)


def test_a_vector_of_no_length_gives_no_nan():
    found = pulled_back(lambda x: concat(norm(x), limited(x, 1.0)), torch.zeros(1, 2), torch.ones(1, 3), "torch")
    assert found.tolist() == [[1.0, 1.0]]


@pytest.mark.parametrize("form", ["tvm", "torch"])
def test_the_policys_gradient_through_a_flight_is_autograds(form):
    settings, vehicle = resolve_training({"engine": "fused", "kernels": form})
    task, world, count, horizon = trace_task(settings, vehicle), settings.training_world, 32, 4
    env = Env(task, count, settings.model_copy(update={"world": world}), differentiable=True)
    agent = Agent(env, settings.network, 0)
    agent.model.flat += 0.02 * torch.randn(len(agent.model.flat), generator=agent.generator)
    for _ in range(6):  # off the exact zeros of a start, where a length has no slope
        env.advance(0.5 + 0.2 * torch.rand(count, 4, generator=agent.generator))
    env.engine.batch.write("state.last_step", torch.linspace(7, 15, count).round()[:, None])  # some end on the way

    batch, observation = env.engine.batch, env.ports["observation"].T.clone()
    state = {name: batch.read(name).T for name in batch.layout.state}
    Bptt(agent, env, BpttSettings(horizon=horizon, decay=1, gradient_cap=1e9)).gradient()

    loop = Episodes(task, world, settings.episode_s).loop()
    layers = [[tensor.clone().requires_grad_() for tensor in layer] for layer in agent.model.actor.layers]
    total = 0.0
    for _ in range(horizon):
        for index, (weight, bias) in enumerate(layers):
            observation = weight @ (observation.relu() if index else observation) + bias[:, None]
        state["command"] = observation
        total += 0.05 * (observation.abs() - 1).relu().square().sum()
        for stage in (tick_stage(loop, "tvm"), *loop.after_ticks):
            state |= evaluate(stage.graph, state)
        total -= state["reward"].sum() / task.control_dt
        fresh = evaluate(loop.restart[0].graph, state)
        state |= {name: torch.where(state["done"], value.detach(), state[name]) for name, value in fresh.items()}
        state |= evaluate(loop.restart[1].graph, state)
        observation = state["observation"]
    (total / (count * horizon)).backward()

    for ours, (weight, bias) in zip(agent.grad.actor.layers, layers, strict=True):
        assert weight.grad.abs().max() > 1e-3
        torch.testing.assert_close(list(ours), [weight.grad, bias.grad], atol=1e-3 * weight.grad.abs().max(), rtol=0)
    assert torch.allclose(batch.read("state.plant.body.pos_w"), state["state.plant.body.pos_w"].T, atol=1e-5)


def test_a_reward_with_no_slope_is_refused(monkeypatch):
    monkeypatch.setattr(GoTo, "reward", lambda self, step: {"near": where(step.distance_m < 0.1, 1.0, 0.0)})
    settings, vehicle = resolve_training({"engine": "fused"})
    with pytest.raises(AlulaError, match="Use learner=ppo"):
        Env(trace_task(settings, vehicle), 16, settings, differentiable=True)
