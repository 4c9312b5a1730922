"""SAC and TD3: their written-out gradients against autograd, their targets against a loop, and a gate on learning."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from test_learners import PLAIN, built
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from alula.train.replay import Replay, look_ahead
from alula.train.score import SCORING, score, torch_threads


def forward(layers, inputs):
    for weight, bias in layers[:-1]:
        inputs = torch.nn.functional.linear(inputs, weight, bias).relu()
    return torch.nn.functional.linear(inputs, *layers[-1])


def traced(mlp):
    return [[tensor.clone().requires_grad_() for tensor in layer] for layer in mlp.layers]


def assert_gradient(loss, layers, ours):
    expected = torch.autograd.grad(loss, [tensor for layer in layers for tensor in layer])
    for theirs, tensor in zip(expected, (tensor for layer in ours.layers for tensor in layer), strict=True):
        assert theirs.abs().max() > 0
        torch.testing.assert_close(tensor, theirs, rtol=2e-3, atol=2e-3 * theirs.abs().max().item())


@pytest.mark.parametrize("quantiles", [1, 5])
@pytest.mark.parametrize("name", ["sac", "td3"])
def test_gradients_and_targets_match_autograd(name, quantiles):
    own = {"num_envs": 32, "minibatch": 64, "smoothing": 0.3, "softness": 0.05} | (
        {"initial_alpha": 0.1} if name == "sac" else {"target_std": 0}
    )
    learner, stage = built(PLAIN | {"learner": name, name: own, "network": {"quantiles": quantiles}})
    noise, size = torch.Generator().manual_seed(0), learner.observations
    for flat in (learner.actor.flat, learner.actor.trailing_flat, learner.critics.flat, learner.critics.trailing_flat):
        flat.normal_(0, 0.12, generator=noise)
    learner.actor.models[0].head.bias[0] = 1.5  # so that some means are past their bound
    learner.returns.settle(torch.tensor([0.3]), torch.tensor([2.0]))
    z = torch.randn(64, 4, generator=noise)
    learner.collect(stage.env)
    learner.noise_like = lambda _: z.clone()
    learner.replay.scale_by(learner.normaliser, 1.0)
    batch = learner.replay.sample(noise)

    def worth(actor, critics, pair):
        """Of the actor's own action, and the actor's means."""
        output, bonus = forward(actor, pair[:, :size]), 0
        mean, total = output[:, :4], output[:, :4]
        if name == "sac":
            std = (2.5 * output[:, 4:].tanh() - 2).exp()
            total, squash = mean + std * z, TanhTransform(cache_size=1)
            bonus = -0.1 * TransformedDistribution(Normal(mean, std), squash).log_prob(squash(total)).sum(1, True)
        pair = torch.cat([pair[:, :-4], total.tanh()], 1)
        values = torch.stack([forward(critic.layers, pair) for critic in critics]) * 2.0 + 0.3
        return values[values.mean(2).argmin(0), range(64)] + bonus, mean

    acting = (learner.actor.models if name == "sac" else learner.actor.trailing)[0].layers
    targets = learner.targets(batch)
    later, _ = worth(acting, learner.critics.trailing, batch.later_pair)
    torch.testing.assert_close(targets, batch.reward + batch.discount * later, rtol=1e-3, atol=1e-3)

    learner.critic_gradient(batch.pair, targets)
    for model, grad in zip(learner.critics.models, learner.critics.grads, strict=True):
        layers = traced(model)
        error = (targets[:, None] - 0.3) / 2.0 - forward(layers, batch.pair)[:, :, None]
        weight = ((torch.arange(quantiles)[:, None] + 0.5) / quantiles - (error < 0).float()).abs()
        huber = torch.nn.functional.huber_loss(error, torch.zeros_like(error), reduction="none")
        assert_gradient((error.square() / 2 if quantiles == 1 else weight * huber).mean(), layers, grad)

    layers = traced(learner.actor.models[0])
    value, mean = worth(layers, learner.critics.models[: 2 if name == "sac" else 1], batch.pair.clone())
    learner.actor_gradient(batch)
    penalty = 0.01 * (mean - mean.clamp(-1.5, 1.5)).square().sum(1).mean() / 2
    penalty = penalty + 0.3 * (mean - forward(layers, batch.next_observation)[:, :4]).square().sum(1).mean() / 2
    assert_gradient(penalty + 0.05 * mean.square().sum(1).mean() / 2 - value.mean(), layers, learner.actor.grads[0])


@given(st.lists(st.sampled_from(["on", "on", "failed", "timed out"]), min_size=1, max_size=10), st.integers(1, 12))
def test_n_step_returns_match_a_loop(endings, count):
    rewards = torch.arange(1.0, len(endings) + 1)[:, None]
    dones, time_outs = (
        torch.tensor([[x in kinds] for x in endings]) for kinds in ({"failed", "timed out"}, {"timed out"})
    )
    sums, discounts, lasts = look_ahead(rewards, dones, time_outs, 0.9, count)
    for start in range(len(endings)):
        total = 0
        for last in range(start, min(start + count, len(endings))):
            total += 0.9 ** (last - start) * (last + 1)
            if endings[last] != "on":
                break
        expected = total, 0.9 ** (last - start + 1) * (endings[last] != "failed"), last
        assert (sums[start].item(), discounts[start].item(), lasts[start].item()) == pytest.approx(expected)


def test_a_time_out_is_bootstrapped_from_its_own_final_observation():
    learner, stage = built(PLAIN | {"learner": "td3", "td3": {"num_envs": 32, "horizon": 4, "n_step": 1}})
    stage.env.end_by(torch.full((32,), 2))
    learner.collect(stage.env)
    rows, pair = learner.replay.rows[: 4 * 32].view(4, 32, -1), learner.replay.pair_size
    columns = stage.env.observation_layout["last_action"]
    assert not rows[2, :, columns].any()  # a new episode began
    for start in (pair, 2 * pair):
        torch.testing.assert_close(rows[1, :, start:][:, columns], rows[1, :, pair - 4 : pair])
    assert (rows[1, :, -1] == learner.settings.gamma).all()


def test_the_buffer_keeps_the_latest_rows_and_gives_no_empty_one():
    replay, noise = Replay(5, 1, 1, 1, 200, "cpu"), torch.Generator().manual_seed(0)
    for first, kept in ((1.0, {1, 2, 3}), (4.0, {2, 3, 4, 5, 6})):
        values = torch.arange(first, first + 3)[None]
        replay.add(*[values[..., None]] * 3, values, values, torch.zeros(1, 3, dtype=int))
        assert set(replay.sample(noise).reward.flatten().tolist()) == kept


def test_an_inherited_actor_waits_for_its_critics():
    choices = PLAIN | {"learner": "sac", "sac": {"num_envs": 32}}
    source, (learner, stage) = built(choices | {"learner": "ppo", "seed": 1})[0], built(choices)
    learner.restore(source.tensors())
    stage.iterate(0.0)
    torch.testing.assert_close(learner.policy().layers, source.policy().layers)


@pytest.mark.parametrize("name", ["sac", "td3"])
def test_most_seeds_solve_the_plain_task(name):
    """A seed usually gets there by 40% of its steps. The gate asks for two of three, anywhere in the second half."""

    def solves(seed):
        (learner, stage), judge = built(PLAIN | {"learner": name, "seed": seed}), built(PLAIN)[1].env
        stage.env.stagger()
        for done, progress in enumerate(stage.schedule):
            stage.iterate(progress)
            if progress > 0.5 and done % 30 == 0 and score(learner.policy(), judge, (seed, SCORING)).success >= 0.95:
                return True
        return False

    with torch_threads(1):
        first, second = solves(0), solves(1)
        assert (first and second) or ((first or second) and solves(2))
