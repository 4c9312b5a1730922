"""Policies as the usual libraries export them. Each maker writes a file, and says what it should compute."""

import warnings
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch import nn

INPUTS = 11


def export(path, model, examples, *, dynamo=False, dynamic=None, **options):
    """`dynamic` gives each input's batch axis."""
    if dynamic and dynamo:
        options["dynamic_shapes"] = tuple({axis: torch.export.Dim.DYNAMIC} for axis in dynamic)
    elif dynamic:
        options["dynamic_axes"] = {n: {axis: "batch"} for n, axis in zip(options["input_names"], dynamic, strict=True)}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model.eval(), examples, path, dynamo=dynamo, verbose=False, **options)


def stepped(forward, *state_shapes):
    """The actions for episodes of [steps, episodes, inputs]. A state's shape has None for the batch."""

    def actions(episodes):
        states = [torch.zeros([size or episodes.shape[1] for size in shape]) for shape in state_shapes]
        found = []
        with torch.no_grad():
            for observations in torch.from_numpy(episodes):
                results = forward(observations, *states)
                action, *states = results if state_shapes else [results]
                found.append(action)
        return torch.stack(found).numpy()

    return actions


class Branching(nn.Module):
    """A clipped normaliser, slices, a layer norm, a skip connection, a gate and a scaled tanh."""

    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.randn(INPUTS))
        self.register_buffer("variance", torch.rand(INPUTS) + 0.5)
        self.body, self.goal, self.norm = nn.Linear(8, 13), nn.Linear(3, 6), nn.LayerNorm(19)
        self.inner, self.head = nn.Linear(19, 38), nn.Linear(19 + 2, 6)
        nn.init.normal_(self.norm.weight, 1, 0.2), nn.init.normal_(self.norm.bias, 0, 0.2)

    def forward(self, observation):
        x = ((observation - self.mean) / torch.sqrt(self.variance + 1e-8)).clamp(-2, 2)
        h = torch.cat([nn.functional.silu(self.body(x[:, :8])), nn.functional.leaky_relu(self.goal(x[:, 8:]), 0.1)], -1)
        value, gate = self.inner(self.norm(h.view(h.size(0), -1))).chunk(2, dim=-1)
        h = h + nn.functional.elu(value) * gate.sigmoid()
        mean, _ = self.head(torch.cat([h, x[:, [9, 2]]], 1)).split(3, dim=1)
        return torch.tanh(mean) * torch.tensor([1.0, 2.0, 0.5]) + 0.25


class Recurrent(nn.Module):
    """In the form of Isaac Lab's exporter, or with a cell, which exports as plain operators."""

    def __init__(self, core):
        super().__init__()
        self.first, self.core, self.head = nn.Linear(INPUTS, 7), core, nn.Linear(core.hidden_size, 3)

    def forward(self, observation, h, c=None):
        x, state = self.first(observation).relu(), h if c is None else (h, c)
        if isinstance(self.core, nn.RNNCellBase):
            state = self.core(x, state)
            x = state if c is None else state[0]
        else:
            x, state = self.core(x.unsqueeze(0), state)
            x = x.squeeze(0)
        return self.head(x), *([state] if c is None else state)


class Windowed(nn.Module):
    """A GRU over the last few observations, with no state of its own."""

    def __init__(self):
        super().__init__()
        self.core, self.head = nn.GRU(3, 5, batch_first=True), nn.Linear(5, 2)

    def forward(self, window):
        return self.head(self.core(window)[0][:, -1])


def branching(path, batch=2, **options):
    model = Branching()
    export(path, model, (torch.zeros(batch, INPUTS),), input_names=["obs"], **options)
    return stepped(model)


def activations(path, **options):
    kinds = nn.SELU, nn.CELU, nn.Softplus, nn.GELU, nn.Mish, nn.Hardswish, nn.Softsign, nn.ReLU6, nn.PReLU
    layers = [nn.Flatten(), nn.Linear(INPUTS, 9), nn.BatchNorm1d(9), nn.Dropout(), nn.GELU("tanh"), nn.RMSNorm(9)]
    model = nn.Sequential(*layers, *(part for kind in kinds for part in (nn.Linear(9, 9), kind())), nn.Linear(9, 2))
    for layer in model:
        if isinstance(layer, nn.Linear):
            nn.init.orthogonal_(layer.weight, 1.3)
    model(torch.randn(32, INPUTS))  # gives the batch norm its statistics
    export(path, model, (torch.zeros(1, INPUTS),), **options)
    return stepped(model)


def recurrent(path, kind, batch=1, **options):
    is_cell, states = issubclass(kind, nn.RNNCellBase), 1 + (kind in (nn.LSTM, nn.LSTMCell))
    model, shape = Recurrent(kind(7, 10) if is_cell else kind(7, 10, 2)), (None, 10) if is_cell else (2, None, 10)
    examples = [torch.zeros([size or batch for size in shape]) for _ in range(states)]
    export(path, model, (torch.zeros(batch, INPUTS), *examples), **options)
    return stepped(model, *[shape] * states)


def windowed(path, **options):
    model = Windowed()
    export(path, model, (torch.zeros(1, 4, 3),), **options)
    return stepped(lambda observations: model(observations.view(-1, 4, 3)))


def rsl_rl(path, **recurrence):
    from rsl_rl.models import MLPModel, RNNModel
    from rsl_rl.runners import OnPolicyRunner
    from tensordict import TensorDict

    seen = TensorDict({"policy": 3 * torch.randn(64, INPUTS) + 1}, [64])
    settings = {"hidden_dims": [18, 9], "obs_normalization": True} | recurrence
    model = (RNNModel if recurrence else MLPModel)(seen, {"actor": ["policy"]}, "actor", 3, **settings)
    model.update_normalization(seen)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        runner = SimpleNamespace(alg=SimpleNamespace(get_policy=model.eval))
        OnPolicyRunner.export_policy_to_onnx(runner, str(path.parent), path.name)
    return stepped(lambda observations: model(TensorDict({"policy": observations}, [len(observations)])))


def sb3(path, algorithm, **options):
    """As in Stable-Baselines3's manual: PPO's policy also gives values and log-probabilities."""
    import gymnasium
    import stable_baselines3

    env = gymnasium.Env()
    env.observation_space, env.action_space = gymnasium.spaces.Box(-9, 9, (INPUTS,)), gymnasium.spaces.Box(-1, 1, (3,))
    small = {"buffer_size": 8} if algorithm == "SAC" else {}
    policy = getattr(stable_baselines3, algorithm)(
        "MlpPolicy", env, policy_kwargs={"net_arch": [20, 20]}, **small
    ).policy

    class Deterministic(nn.Module):
        def __init__(self):
            super().__init__()
            self.policy = policy.actor if algorithm == "SAC" else policy

        def forward(self, observation):
            return self.policy(observation, deterministic=True)

    with patch.object(torch.distributions.Distribution, "_validate_args", False):  # the newer exporter cannot trace it
        export(path, Deterministic(), (torch.zeros(1, INPUTS),), input_names=["input"], **options)
    return stepped(lambda observations: policy._predict(observations, deterministic=True))
