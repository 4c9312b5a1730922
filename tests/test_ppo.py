import numpy as np
import pytest
import torch

import alula
from alula.train.agent import Agent
from alula.train.network import Normaliser
from alula.train.optimiser import orthogonalised
from alula.train.options import NetworkSettings, PpoSettings
from alula.train.ppo import Ppo, advantages
from alula.train.score import score, torch_threads
from alula.train.settings import resolve_training


def learner(env, network=(), **settings):
    return Ppo(Agent(env, NetworkSettings(**dict(network)), seed=0), PpoSettings(num_envs=env.num_envs, **settings))


@pytest.fixture
def env():
    return alula.make_env(num_envs=64, engine="fused")


@pytest.mark.parametrize("activation", ["relu", "elu", "tanh"])
def test_the_written_out_gradient_is_autograds(env, activation):
    ppo = learner(env, {"activation": activation, "actor": (20, 9, 12), "critic": (17,)}, entropy_bonus=0.05)
    batch = ppo.prepare(ppo.collect(env))
    ppo.model.flat += 0.1 * torch.randn(len(ppo.model.flat), generator=ppo.generator)  # so that clipping bites
    ppo.gradient(batch)

    flat = ppo.model.flat.clone().requires_grad_()

    def tracked(view):
        return flat.as_strided(view.shape, view.stride(), view.storage_offset())

    def forward(mlp, x):
        for index, (weight, bias) in enumerate(mlp.layers):
            x = (getattr(torch.nn.functional, activation)(x) if index else x) @ tracked(weight).T + tracked(bias)
        return x

    mean = forward(ppo.model.actor, batch.inputs[:, : env.observation_size])
    normal = torch.distributions.Normal(mean, tracked(ppo.model.log_std).exp())
    ratio = (normal.log_prob(batch.actions).sum(1) + 2 * np.log(2 * np.pi) - batch.log_probs).exp()
    assert 0.1 < ((ratio - 1).abs() > 0.2).float().mean() < 0.99
    loss = -torch.minimum(ratio * batch.advantages, ratio.clamp(0.8, 1.2) * batch.advantages).mean()
    loss += (forward(ppo.model.critic, batch.inputs)[:, 0] - batch.returns).square().mean() / 2
    loss += 0.1 * (mean.abs() - 1).relu().square().sum(1).mean() / 2 - 0.05 * normal.entropy().sum(1).mean()
    loss.backward()
    torch.testing.assert_close(ppo.grad.flat, flat.grad, atol=1e-5, rtol=1e-3)


def test_advantages_match_their_definition():
    generator = torch.Generator().manual_seed(0)
    rewards, values, chance = (torch.rand(size, 30, generator=generator) for size in (12, 13, 12))
    dones, time_outs = chance < 0.2, chance < 0.1
    found = advantages(rewards, values, dones, time_outs, 0.9, 0.8)
    for start, column in np.ndindex(12, 30):
        expected = 0.0
        for step in range(start, 12):
            here = step, column
            onward = values[here] if time_outs[here] else 0.0 if dones[here] else values[step + 1, column]
            expected += (0.9 * 0.8) ** (step - start) * (rewards[here] + 0.9 * onward - values[here])
            if dones[here]:
                break
        assert found[start, column].item() == pytest.approx(float(expected), abs=1e-5)


def test_the_normaliser_gives_the_statistics_of_all_batches():
    batches = torch.randn(5, 100, 3, generator=torch.Generator().manual_seed(0)) + torch.arange(5)[:, None, None]
    normaliser = Normaliser(3, "cpu")
    for batch in batches:
        normaliser.update(batch)
    torch.testing.assert_close((normaliser.std, normaliser.mean), torch.std_mean(batches, (0, 1), correction=0))


def test_muon_keeps_singular_vectors_and_evens_out_singular_values():
    matrices = torch.randn(3, 16, 40, generator=torch.Generator().manual_seed(0))
    u, _, vh = torch.linalg.svd(matrices, full_matrices=False)
    core = u.mT @ orthogonalised(matrices) @ vh.mT
    torch.testing.assert_close(core, torch.eye(16).expand(3, 16, 16), atol=0.35, rtol=0)


@pytest.mark.parametrize(("target_kl", "expected"), [(1e-9, 1e-3 / 1.5**2), (10.0, 1e-3 * 1.5**2)])
def test_the_adaptive_rate_follows_the_kl_divergence(env, target_kl, expected):
    ppo = learner(env, schedule="adaptive", target_kl=target_kl, learning_rate=1e-3)
    rates = [ppo.iterate(env, 0.0)["train/learning_rate"] for _ in range(3)]
    assert rates[-1] == pytest.approx(expected)


def test_ppo_solves_the_plain_task():
    settings, _ = resolve_training({"task": "goto_plain"})
    env = alula.make_env(task="goto_plain", num_envs=settings.ppo.num_envs, engine="fused")
    env.stagger()
    ppo, iterations = Ppo(Agent(env, settings.network, 0), settings.ppo), settings.ppo.steps // settings.ppo.batch_size
    assert score(ppo.agent.policy(), env, (0, 1)).success == 0
    with torch_threads(1):
        env.stagger()
        for iteration in range(iterations):
            ppo.iterate(env, iteration / iterations)
    assert score(ppo.agent.policy(), env, (0, 1)).success >= 0.95
