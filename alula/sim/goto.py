"""The go-to task: reach a goal from a random start, and hold it."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from alula.control.actions import Direct, Motors, action_mode
from alula.control.observation import REACH_M, heading_b
from alula.control.rotation import quat_about, quat_multiply
from alula.control.state import Goal, Motion
from alula.kernels import Number, Random, Scalar, Vec, choose, concat, dot, lift, maximum, minimum, norm, sqrt, where
from alula.sim.task import Level, Start, Step, Task
from alula.vehicle import Vehicle, World

SUCCESS_RADIUS_M = 0.1
HOLD_S = 1.0
_START_SPEED_M_S = 1.0
_START_TILT_RAD = math.radians(45)
_THROWN_SHARE, _THROW_M_S, _THROW_TILT_RAD = 0.2, 3.2, math.radians(65)
_CLEARANCE_M = 2.5  # of the lowest start in the air, which has room to recover
_STRAY_M = 1.5  # beyond the farthest start, a vehicle is lost
_APPROACH_PER_S = 2.0  # a wanted velocity answers to an action far sooner than a position does


def _reach_m(level: Level) -> Scalar:
    """A derived task may have a level of its own, without this number."""
    return lift(level.get("goal_distance_m", REACH_M))


class GoTo(Task):
    level: ClassVar[Mapping[str, float]] = {"goal_distance_m": REACH_M}  # episodes start within it

    @classmethod
    def defaults(cls, vehicle: Vehicle, choices: Mapping[str, Any]) -> dict[str, Any]:
        # A policy that has met only even throttles takes a battery that sits off centre for a turn, and sways.
        # More than this costs precision in heading and on curves.
        return {"learner": "bptt", "checkpoints": 5, "imbalance": 0.07}

    def reset(self, random: Random, level: Level) -> Start:
        yaw = quat_about(Vec([0.0, 0.0, 1.0]), random.around(0.0, math.pi))
        tilt = quat_about(concat(random.direction(2), 0.0), random.uniform(0.0, _START_TILT_RAD))
        offset_w = random.in_ball(1.0) * _reach_m(level)

        high_goal_w = Vec([0.0, 0.0, _CLEARANCE_M + maximum(_reach_m(level), REACH_M)])
        in_air = Motion(
            high_goal_w + offset_w, random.in_ball(_START_SPEED_M_S), quat_multiply(tilt, yaw), Vec.zeros(3)
        )
        if self.settings.actions != "rates":  # no rate loop bounds what it does beyond the starts that it has met
            steep = quat_about(concat(random.direction(2), 0.0), _THROW_TILT_RAD * sqrt(random.uniform()))
            throw_w = concat(random.direction(2) * random.uniform(0.0, _THROW_M_S), 0.0)
            thrown = Motion(high_goal_w + 0.2 * offset_w, throw_w, quat_multiply(steep, yaw), Vec.zeros(3))
            in_air = choose(random.uniform() < _THROWN_SHARE, thrown, in_air)
        rest_m = self.vehicle.rest_height_m
        low_goal_w = Vec([0.0, 0.0, rest_m + maximum(abs(offset_w[2]), 0.3)])
        on_ground = Motion(concat(offset_w[:2], rest_m), Vec.zeros(3), yaw, Vec.zeros(3))

        flying = random.uniform() >= self.settings.ground_starts
        body, goal_w = choose(flying, (in_air, high_goal_w), (on_ground, low_goal_w))
        return Start(body, Goal(goal_w, lift(0.0)), flying, {"held_s": 0.0})

    def advance(self, step: Step) -> Step:
        held_s = where(step.distance_m <= SUCCESS_RADIUS_M, step.progress["held_s"] + self.settings.control_dt, 0.0)
        return replace(step, progress=step.progress | {"held_s": held_s})

    def goal_vel_w(self, step: Step) -> Vec:
        return Vec.zeros(3)

    def reward(self, step: Step) -> Mapping[str, Number]:
        body, mode = step.body, action_mode(self.settings.actions, self.vehicle)
        change = mode.effort(step.action - step.last_action)
        sin_tilt = norm((step.world_to_body @ Vec([0.0, 0.0, 1.0]))[:2])
        wanted_vel_w = self.goal_vel_w(step) + _APPROACH_PER_S * (step.goal.pos_w - body.pos_w)
        reward = {
            "alive": lift(2.0),
            "approach": -minimum(0.3 * norm(body.vel_w - wanted_vel_w), 1.5),
            "precision": -0.5 * step.distance_m / (step.distance_m + 0.05),
            "smoothness": -minimum(0.5 * dot(change, change), 0.3),
            "spin": -minimum(dot(Vec([0.002, 0.002, 0.01]), body.omega_b * body.omega_b), 0.5),
            # Turning before it is clear of the ground tips a real vehicle over.
            "level_take_off": where(step.airborne, 0.0, -0.7 * norm(mode.turning(step.action)) - 1.5 * sin_tilt),
        }
        if isinstance(mode, Direct):  # no rate loop limits how fast it turns
            reward["fast_spin"] = -minimum(0.3 * maximum(norm(body.omega_b) - 3.0, 0.0), 3.0)
        if isinstance(mode, Motors):  # with every motor at the end of its range, it could not right itself
            reward["low_motors"] = -2 * (-0.5 - step.action).map(maximum, 0.0).sum() / len(step.action)
        if self.settings.observation == "precise":  # the classic observation has no heading to hold
            reward["heading"] = -0.1 * norm(heading_b(step.goal, step.world_to_body) - Vec([1.0, 0.0]))
        return reward

    def failed(self, step: Step) -> Scalar:
        return super().failed(step) | (step.distance_m > _STRAY_M + maximum(_reach_m(step.level), REACH_M))

    def succeeded(self, step: Step) -> Scalar:
        return step.progress["held_s"] > HOLD_S - self.settings.control_dt / 2


class GoToPlain(GoTo):
    """The benchmark for learners."""

    @classmethod
    def defaults(cls, vehicle: Vehicle, choices: Mapping[str, Any]) -> dict[str, Any]:
        off_policy = {
            "steps": 250_000,
            "num_envs": 128,
            "horizon": 8,
            "updates": 8,
            "minibatch": 256,
            "buffer": 16_384,
            "gamma": 0.93,
            "n_step": 4,
            "tau": 0.4,
            "averaging": 6,
            "final_std": 0.2,
            "smoothing": 0.0,
            "softness": 0.0,
        }
        return {
            "observation": "classic",
            "ground_starts": 0.0,
            "motor_lag_s": 0.035,
            "world": {key: 0.0 for key in World.model_fields if not key.endswith(("factor", "rad_s2"))}
            | {"thrust_spread": 0.05, "motor_lag_spread": 0.010 / 0.035},
            "widen": 1.0,
            "checkpoints": 3,
            "stress_share": 0.0,
            "bptt": {"steps": 500_000},
            "sac": off_policy | {"policy_delay": 1, "learning_rate": 0.007, "muon_rate": 0.0},
            "td3": off_policy | {"learning_rate": 0.005, "muon_rate": 0.05},
            "rsl_rl": {"steps": 1_000_000, "num_envs": 256, "horizon": 16, "minibatches": 4},
            "sb3": {"steps": 1_000_000, "num_envs": 256, "horizon": 16, "minibatches": 4},
            "ppo": {
                "steps": 500_000,
                "num_envs": 256,
                "horizon": 16,
                "minibatches": 4,
                "gamma": 0.93,
                "gae_lambda": 1.0,
                "averaging": 2,
                "learning_rate": 0.003,
                "muon_rate": 0.05,
                "initial_std": 0.6,
                "final_std": 0.1,
            },
        }
