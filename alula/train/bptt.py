"""Back-propagation through the simulator: fly a stretch, and follow the reward's own gradient back to the weights."""

import torch

from alula.sim.differentiable import DifferentiableEngine
from alula.sim.env import Env
from alula.train.agent import Agent
from alula.train.metrics import episode_metrics
from alula.train.optimiser import Optimiser
from alula.train.options import BpttSettings
from alula.train.stateful import Stateful
from alula.train.unrolled import bound_slope, unroll


class Bptt(Stateful):
    kept = ("optimiser", "memory")

    def __init__(self, agent: Agent, env: Env, settings: BpttSettings) -> None:
        assert isinstance(env.engine, DifferentiableEngine)
        self.agent, self.env, self.engine, self.settings = agent, env, env.engine, settings
        self.optimiser = Optimiser(agent.model.flat, settings.learning_rate, settings.muon_rate, [agent.model.actor])
        env.ports["weights"][:] = torch.tensor([1 / env.task.control_dt, settings.decay, settings.gradient_cap])
        self.actor = unroll(agent.model.actor, settings.horizon, env.num_envs)
        self.memory = self.actor.memory
        self.actions, self.dones, self.episodes = (
            env.ports[name].new_zeros(settings.horizon, *env.ports[name].shape)
            for name in ("command", "done", "episode")
        )
        self._rows = list(
            enumerate(
                zip(self.actor.inputs, self.actor.by_actions, self.actions, self.dones, self.episodes, strict=True)
            )
        )

    @torch.inference_mode()
    def iterate(self, progress: float) -> dict[str, float]:
        """One stretch and one update. `progress` runs from 0 to 1 over this learner's stage."""
        agent, rate_scale = self.agent, 1 - progress
        agent.normaliser.update(torch.cat([self.env.ports["observation"], self.env.ports["privileged"]], 1))
        self.gradient()
        self.optimiser.step(agent.grad.flat, rate_scale)
        agent.average.flat.lerp_(agent.model.flat, 1 / self.settings.averaging)
        return {
            "train/gradient_norm": agent.grad.flat.norm().item(),
            "train/learning_rate": self.settings.learning_rate * rate_scale,
        } | episode_metrics(self.episodes[self.dones.squeeze(2)], self.env.task)

    def gradient(self) -> None:
        """Fly on, and fill `agent.grad` with the gradient of the mean negated reward a second."""
        actor, engine, ports = self.actor, self.engine, self.env.ports
        mean, std = (x[: self.env.observation_size] for x in (self.agent.normaliser.mean, self.agent.normaliser.std))
        observation, command, outcomes = ports["observation"], ports["command"], [ports["done"], ports["episode"]]
        by_observation, by_command = ports["by_observation"], ports["by_command"]

        for step, (inputs, _, action, *record) in self._rows:
            torch.sub(observation, mean, out=inputs).div_(std)
            command.copy_(action.copy_(actor.act(step)))
            engine.record_step()
            torch._foreach_copy_(record, outcomes)
            actor.forget(step, outcomes[0])

        engine.turn_back()
        by_observation.zero_()
        through_inputs = actor.actor.layers[0].weight / std
        for step, (_, by_action, action, *_) in reversed(self._rows):
            command.copy_(action)
            engine.back()
            by_action.copy_(by_command)
            torch.mm(actor.back(step), through_inputs, out=by_observation)
        engine.resume()

        actor.by_actions.sub_(bound_slope(self.actions))
        actor.gradient(into=self.agent.grad.actor)
        self.agent.grad.flat.mul_(-1 / self.dones.numel())
