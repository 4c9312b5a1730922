import numpy as np
import onnxruntime
import pytest
import torch

import alula
from alula.train.agent import Agent
from alula.train.critic import value_slopes
from alula.train.network import Normaliser
from alula.train.onnx_policy import to_onnx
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


@pytest.mark.parametrize(
    ("network", "value_clip"),
    [
        ({"activation": "relu"}, None),
        ({"activation": "elu", "quantiles": 5}, None),
        ({"activation": "tanh"}, 0.05),
        ({"shared_trunk": True}, None),
        ({"shared_trunk": True, "quantiles": 3}, None),
        ({"memory": 7}, None),
    ],
)
def test_the_written_out_gradient_is_autograds(env, network, value_clip):
    network = NetworkSettings(actor=(20, 9, 12), critic=(17,), **network)
    ppo = learner(env, network, entropy_bonus=0.05, value_clip=value_clip)
    env.end_by(torch.arange(64.0) + 20)
    ppo.collect(env)  # so that there is something to remember
    (batch,) = ppo.minibatches(ppo.prepare(ppo.collect(env)), 1)
    ppo.model.flat += 0.1 * torch.randn(len(ppo.model.flat), generator=ppo.generator)  # so that clipping bites
    batch.values.add_(0.3 * torch.randn(len(batch.values), generator=ppo.generator))
    ppo.gradient(batch)

    flat, actor = ppo.model.flat.clone().requires_grad_(), ppo.model.actor

    def tracked(view):
        return flat.as_strided(view.shape, view.stride(), view.storage_offset())

    def forward(layers):
        x = batch.inputs[:, : layers[0].weight.shape[1]]
        for weight, bias in layers:
            x = x @ tracked(weight).T + tracked(bias)
            x = getattr(torch.nn.functional, network.activation)(x) if len(bias) in (20, 9, 12, 17) else x
        return x

    if network.memory:
        (w_ih, b_ih), (w_hh, b_hh), head = (map(tracked, x) for x in (actor.layers[-1], actor.recurrent, actor.head))
        memory, outputs = batch.memory, []
        for x, done in zip(forward(actor.layers[:-1]).view(32, 64, -1), batch.dones.view(32, 64, 1), strict=True):
            outputs.append(torch.gru_cell(x, memory, w_ih, w_hh, b_ih, b_hh))
            memory = outputs[-1] * ~done
        mean = torch.nn.functional.linear(torch.cat(outputs), *head)
    else:
        mean = forward(actor.layers)
    normal = torch.distributions.Normal(mean, tracked(ppo.model.log_std).exp())
    ratio = (normal.log_prob(batch.actions).sum(1) + 2 * np.log(2 * np.pi) - batch.log_probs).exp()
    assert 0.1 < ((ratio - 1).abs() > 0.2).float().mean() < 0.99
    loss = -torch.minimum(ratio * batch.advantages, ratio.clamp(0.8, 1.2) * batch.advantages).mean()
    loss += 0.1 * (mean.abs() - 1).relu().square().sum(1).mean() / 2 - 0.05 * normal.entropy().sum(1).mean()

    values, returns = forward(ppo.model.critic.layers), batch.returns[:, None]
    if network.quantiles > 1:
        levels = (torch.arange(network.quantiles) + 0.5) / network.quantiles
        huber = torch.nn.functional.huber_loss(values, returns.expand_as(values), reduction="none")
        loss += ((levels - (returns < values).float()).abs() * huber).mean()
    elif value_clip:
        clipped = batch.values[:, None] + (values - batch.values[:, None]).clamp(-value_clip, value_clip)
        assert 0.1 < ((clipped - returns).abs() > (values - returns).abs() + 1e-6).float().mean() < 0.9
        loss += torch.maximum((values - returns).square(), (clipped - returns).square()).mean() / 2
    else:
        loss += (values - returns).square().mean() / 2
    loss.backward()
    torch.testing.assert_close(ppo.grad.flat, flat.grad, atol=1e-5, rtol=1e-3)


def test_a_gru_learns_from_the_very_actions_that_it_took(env):
    ppo = learner(env, {"memory": 8})
    ppo.model.flat += 0.1 * torch.randn(len(ppo.model.flat), generator=ppo.generator)
    env.end_by(torch.arange(64.0) + 20)
    ppo.collect(env)
    for batch in ppo.minibatches(ppo.prepare(ppo.collect(env)), 3):
        assert batch.dones.any() and batch.memory.abs().max() > 0.1
        assert ppo.gradient(batch)[0].abs().max() < 1e-4


def test_a_gru_policy_is_the_same_in_torch_and_in_onnx(env):
    agent = Agent(env, NetworkSettings(actor=(10,), memory=6), 0)
    agent.average.flat += 0.3 * torch.randn(len(agent.model.flat), generator=agent.generator)
    policy, memory = agent.policy(), np.zeros((3, 6), np.float32)
    model = to_onnx({name: x.numpy() for name, x in policy.state_dict().items()}, "relu", env.task, "best")
    session, program = onnxruntime.InferenceSession(model.SerializeToString()), policy.program().module()
    for step, observation in enumerate(torch.randn(8, 3, env.observation_size, generator=agent.generator)):
        if step == 5:
            policy.forget(torch.tensor([False, True, False]))
            memory[1] = 0
        exported, _ = program(observation, torch.tensor(memory))
        action, memory = session.run(None, {"observation": observation.numpy(), "memory": memory})
        torch.testing.assert_close([policy(observation), exported], [torch.tensor(action)] * 2)


@pytest.mark.parametrize("on", [True, False])
def test_observations_are_normalised_only_if_asked(env, on):
    ppo = learner(env, {"normalise_observations": on})
    ppo.iterate(env, 0.0)
    assert bool((ppo.agent.policy().std == 1).all()) != on


def test_normalised_rewards_make_learning_blind_to_their_unit(env):
    rollout = learner(env).collect(env)
    for on in (True, False):
        small, large = (
            learner(env, normalise_rewards=on).prepare(rollout._replace(rewards=rollout.rewards * unit)).returns
            for unit in (10, 1000)
        )
        assert torch.allclose(small, large, atol=1e-3) == on


def test_normalised_values_are_standard_and_the_critic_still_means_the_same(env):
    plain, normalised = learner(env), learner(env, normalise_values=True)
    rollout = plain.collect(env)
    rollout = rollout._replace(rewards=100 * rollout.rewards)
    assert plain.prepare(rollout).returns.std() > 3
    assert torch.std_mean(normalised.prepare(rollout).returns) == pytest.approx((1, 0), abs=1e-2)
    torch.testing.assert_close(normalised.agent.tensors(), plain.agent.tensors(), atol=1e-4, rtol=0)


def test_a_distributional_critic_finds_the_quantiles():
    generator, found = torch.Generator().manual_seed(0), torch.zeros(1, 4)
    for step in range(600):
        found -= 400 / (1 + step / 30) * value_slopes(found, 100 * torch.rand(1, 256, generator=generator))
    assert found[0].tolist() == pytest.approx([12.5, 37.5, 62.5, 87.5], abs=2)


def test_fitting_the_critic_leaves_a_shared_trunk_alone(env):
    ppo = learner(env, {"shared_trunk": True})
    before = {name: x.clone() for name, x in ppo.model.actor.tensors().items()}, ppo.model.critic.head.weight.clone()
    ppo.fit_critic(env, 0.0)
    torch.testing.assert_close(ppo.model.actor.tensors(), before[0], atol=0, rtol=0)
    assert not torch.equal(ppo.model.critic.head.weight, before[1])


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


@pytest.mark.parametrize("shared_trunk", [False, True])
def test_ppo_solves_the_plain_task(shared_trunk):
    settings, _ = resolve_training({"task": "goto_plain", "network": {"shared_trunk": shared_trunk}})
    env = alula.make_env(task="goto_plain", num_envs=settings.ppo.num_envs, engine="fused")
    env.stagger()
    ppo, iterations = Ppo(Agent(env, settings.network, 0), settings.ppo), settings.ppo.steps // settings.ppo.batch_size
    assert score(ppo.agent.policy(), env, (0, 1)).success == 0
    with torch_threads(1):
        env.stagger()
        for iteration in range(iterations):
            ppo.iterate(env, iteration / iterations)
    assert score(ppo.agent.policy(), env, (0, 1)).success >= 0.95
