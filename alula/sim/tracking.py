"""The tracking task: follow a reference that moves, seeing a little of what is to come."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from alula.control.guidance import without_jump
from alula.control.observation import View
from alula.control.path import PATH_TIMES_S, Path
from alula.control.state import Motion
from alula.kernels import Number, Random, Scalar, Vec, choose, concat, dot, lift, limited, maximum, minimum, sqrt, where
from alula.kernels.functions import folded, sin
from alula.sim.goto import SUCCESS_RADIUS_M, GoTo
from alula.sim.task import Level, Start, Step, Values
from alula.vehicle import GRAVITY_M_S2, Vehicle

MAX_CHATTER = 0.1
_SETTLE_S = 2.5  # a start off the reference is not held against the policy
# A reference is the sum of two waves on each axis.
_WAVE_RAD_S = (0.3, 4.5)
_MAX_WAVE_M, _MAX_WAVE_M_S, _MAX_ZIGZAG_M_S = 2.5, 2.2, 0.6
_MAX_ACCEL_M_S2 = 8.0
_USABLE_THRUST = 0.72  # of the nominal: the rest is for a heavy or weak vehicle, and for steering
_VERTICAL_SHARE = 0.3
# Shares of the episodes that begin in the air.
_STILL, _ZIGZAG, _STREAMED, _ON_REFERENCE = 0.15, 0.15, 0.15, 0.6


class Tracking(GoTo):
    # With a period, every episode is the standard figure-eight. That is for scoring; training never needs it.
    level: ClassVar[Mapping[str, float]] = {"pace": 1.0, "figure_eight_s": 0.0}

    @classmethod
    def defaults(cls, vehicle: Vehicle, choices: Mapping[str, Any]) -> dict[str, Any]:
        return super().defaults(vehicle, choices) | {
            "episode_s": 6.0,
            "bptt": {"steps": 12_000_000, "gradient_cap": 5.0, "genesis_share": 0.03},
            "ppo": {"steps": 20_000_000},
        }

    def observe(self, view: View) -> Values:
        assert isinstance(view.goal, Path)
        path = without_jump(view.goal)
        (accel_w, *ahead_w), to_body = path.accelerations_w, view.world_to_body
        return super().observe(replace(view, vel_w=view.vel_w - path.vel_w)) | {
            "path_vel_b": to_body @ path.vel_w,
            "path_accel_b": to_body @ limited(accel_w, 2 * _MAX_ACCEL_M_S2),
            "path_ahead_b": concat(*(to_body @ limited(later_w - accel_w, _MAX_ACCEL_M_S2) for later_w in ahead_w)),
        }

    def reset(self, random: Random, level: Level) -> Start:
        start, kind = super().reset(random, level), random.uniform()
        moves, zigzag = lift(start.flying) & (kind > _STILL), kind > 1 - _ZIGZAG
        waves = self._random_waves(random, where(moves, level["pace"], 0.0), zigzag)
        streamed = ~zigzag & (kind > 1 - _ZIGZAG - _STREAMED)
        reference: Values = waves | {"centre_w": start.goal.pos_w, "zigzag": zigzag, "streamed": streamed}
        reference["centre_w"] += start.goal.pos_w - _position_w(reference, lift(0.0))

        standard = level["figure_eight_s"] > 0
        reference = choose(standard, _figure_eight(maximum(level["figure_eight_s"], 1.0)), reference)
        path = _path(reference, lift(0.0))
        at_rest = replace(Motion.at_rest(), pos_w=path.pos_w)
        body = choose(standard | (moves & (random.uniform() < _ON_REFERENCE)), at_rest, start.body)
        progress: Values = {"reference": reference, "steps": 0.0, "error_sum_m": 0.0, "chatter_sum": 0.0}
        return Start(body, path, standard | start.flying, start.progress | progress)

    def _random_waves(self, random: Random, pace: Scalar, zigzag: Scalar) -> Values:
        spare = math.sqrt(max((_USABLE_THRUST * self.vehicle.thrust_to_weight) ** 2 - 1, 0.05))
        budget_m_s2 = min(spare * GRAVITY_M_S2, _MAX_ACCEL_M_S2) * sqrt(random.uniform())
        rate_rad_s = Vec(random.uniform(*_WAVE_RAD_S) for _ in range(6))
        shares = random.direction(6).map(abs) * Vec([1.0, 1.0, _VERTICAL_SHARE] * 2)
        speed_m_s = (budget_m_s2 * shares / rate_rad_s).map(minimum, where(zigzag, _MAX_ZIGZAG_M_S, _MAX_WAVE_M_S))
        size_m = (speed_m_s / rate_rad_s).map(minimum, _MAX_WAVE_M * Vec([1.0, 1.0, _VERTICAL_SHARE / 2] * 2))
        phase_rad = Vec(random.around(0.0, math.pi) for _ in range(6))
        return {"size_m": pace * size_m, "rate_rad_s": rate_rad_s, "phase_rad": phase_rad}

    def advance(self, step: Step) -> Step:
        progress = step.progress
        step = replace(step, goal=_path(progress["reference"], step.time_s))
        counts = where(step.time_s > maximum(step.level["figure_eight_s"], _SETTLE_S), 1.0, 0.0)
        change = step.motors - step.last_motors
        sums = {"steps": lift(1.0), "error_sum_m": step.distance_m, "chatter_sum": dot(change, change) / len(change)}
        return replace(step, progress=progress | {name: progress[name] + counts * x for name, x in sums.items()})

    def goal_vel_w(self, step: Step) -> Vec:
        assert isinstance(step.goal, Path)
        return step.goal.vel_w

    def succeeded(self, step: Step) -> Scalar:
        measures = self.measures(step)
        return (lift(measures["tracking_error_m"]) <= SUCCESS_RADIUS_M) & (lift(measures["chatter"]) <= MAX_CHATTER)

    def measures(self, step: Step) -> Mapping[str, Number]:
        steps = maximum(step.progress["steps"], 1.0)
        return {
            "tracking_error_m": where(
                step.progress["steps"] > 0, step.progress["error_sum_m"] / steps, step.distance_m
            ),
            "chatter": sqrt(step.progress["chatter_sum"] / steps),
        }


def _figure_eight(period_s: Scalar) -> Values:
    """x = cos(2πt/T), y = sin(4πt/T)/2, at a height of 1 m."""
    unused, no = Vec.zeros(4), lift(False, "bool")
    return {
        "size_m": concat(1.0, 0.5, unused),
        "rate_rad_s": concat(math.tau / period_s, 2 * math.tau / period_s, unused),
        "phase_rad": concat(math.pi / 2, 0.0, unused),
        "centre_w": Vec([0.0, 0.0, 1.0]),
        "zigzag": no,
        "streamed": no,
    }


def _position_w(reference: Values, time_s: Scalar) -> Vec:
    angles_rad = reference["rate_rad_s"] * time_s + reference["phase_rad"]
    waves_m = reference["size_m"] * angles_rad.map(lambda angle: where(reference["zigzag"], folded(angle), sin(angle)))
    return reference["centre_w"] + waves_m[:3] + waves_m[3:]


def _path(reference: Values, time_s: Scalar) -> Path:
    """A streamed setpoint tells no more of the future than its velocity and acceleration do."""
    path = Path.along(lambda ahead_s: _position_w(reference, time_s + ahead_s))
    vel_w, accel_w = path.vel_w, path.accelerations_w[0]
    guessed_w = concat(*((vel_w + accel_w * (ahead_s / 2)) * ahead_s for ahead_s in PATH_TIMES_S))
    return replace(path, around_w=choose(reference["streamed"], guessed_w, path.around_w))
