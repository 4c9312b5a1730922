"""Station keeping: reach a place and a heading under water, and hold them against the current while the arm works."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from alula.control.observation import REACH_M, heading_b, magnified
from alula.control.rotation import quat_about, quat_multiply, rotation_matrix
from alula.control.state import Motion
from alula.kernels import Number, Random, Scalar, Vec, concat, cos, dot, lift, limited, maximum, norm, sin, tanh, where
from alula.sim.chain import Jointed
from alula.sim.goto import HOLD_S, SUCCESS_RADIUS_M
from alula.sim.task import BaseTask, Level, Start, Step, Values
from alula.sim.underwater.controller import Station, SubmergedView, WrenchController
from alula.vehicle.submersible import Submersible

SUCCESS_RAD = math.radians(10)
_CONTROL_DT = 0.04
_DEPTH_M, _LOST_M = 5.0, 4.0
_START_M, _START_TILT_RAD, _START_SPEED_M_S = 0.5, math.radians(20), 0.2
_SWING = 0.25  # of a joint's range, either way from its middle
_PACE = (0.4, 0.8)  # a joint's peak speed, as a share of its greatest
_UP = Vec([0.0, 0.0, 1.0])


class StationKeeping(BaseTask[Submersible, SubmergedView]):
    vehicle_type, default_vehicle = Submersible, "bluerov2_arm"
    level: ClassVar[Mapping[str, float]] = {"target": 1.0, "current": 1.0, "arm": 1.0}  # each a share of the whole

    @classmethod
    def defaults(cls, vehicle: Submersible, choices: Mapping[str, Any]) -> dict[str, Any]:
        calm, chosen_dt = {"current": 0.0, "arm": 0.0}, choices.get("control_dt")
        # A faster controller learns from as many seconds of diving, and looks as far ahead.
        faster = _CONTROL_DT / chosen_dt if isinstance(chosen_dt, float) and chosen_dt >= 0.001 else 1.0
        return {
            "control_dt": _CONTROL_DT,
            "sim_dt": 0.01,
            "episode_s": 12.0,
            "stress_share": 0.0,
            "checkpoints": 5,
            "learner": "bptt",
            "bptt": {"steps": round(1.5e6 * faster), "horizon": math.ceil(32 * faster), "decay": 0.98 ** (1 / faster)},
            "curriculum": {"levels": [{"bar": 0.7, "level": calm | {"target": 0.0}}, {"bar": 0.7, "level": calm}]},
        }

    @property
    def example_body(self) -> Jointed:
        middle_rad = Vec(sum(link.range_rad) / 2 for link in self.vehicle.arm)
        return Jointed(**vars(Motion.at_rest()), joints_rad=middle_rad, joint_rates=Vec.zeros(len(middle_rad)))

    @property
    def example_goals(self) -> list[Station]:
        return [Station(Vec.zeros(3), lift(0.0), self.example_body.joints_rad, self.example_body.joint_rates)]

    def make_controller(self) -> WrenchController:
        return WrenchController(self)

    def observe(self, view: SubmergedView) -> Values:
        body, world_to_body = view.estimate, rotation_matrix(view.estimate.quat_wxyz).T
        return {
            "vel_b": world_to_body @ body.vel_w,
            "omega_b": body.omega_b,
            "down_b": world_to_body @ -_UP,
            "goal_magnified_b": magnified(world_to_body @ limited(view.goal.pos_w - body.pos_w, REACH_M)),
            "heading_b": heading_b(view.goal, world_to_body),
            "joints_rad": body.joints_rad,
            "joint_rates": body.joint_rates,
            "joint_errors_magnified": (view.goal.joints_rad - body.joints_rad).map(lambda rad: tanh(5 * rad)),
            "wanted_joint_rates": view.goal.joint_rates,
            "last_action": view.last_action,
        }

    def reset(self, random: Random, level: Level) -> Start:
        """The fixed target is 5 m down, facing north. A random one is up to 1.5 m from there, at any heading."""
        arm, centre_w = self.vehicle.arm, -_DEPTH_M * _UP
        swing_rad = Vec(_SWING * (link.range_rad[1] - link.range_rad[0]) for link in arm)
        progress = {
            "held_s": 0.0,
            "swing_rad": swing_rad * level["arm"],
            "pace_rad_s": Vec(link.speed_rad_s * random.uniform(*_PACE) for link in arm) / swing_rad,
            "phase_rad": Vec(random.around(0.0, math.pi) for _ in arm),
        }
        joints_rad, joint_rates = self._arm(progress, lift(0.0))
        tilt = quat_about(concat(random.direction(2), 0.0), random.uniform(0.0, _START_TILT_RAD))
        quat_wxyz = quat_multiply(tilt, quat_about(_UP, random.around(0.0, _START_TILT_RAD)))
        pos_w, vel_w = centre_w + random.in_ball(_START_M), random.in_ball(_START_SPEED_M_S)
        body = replace(self.example_body, pos_w=pos_w, vel_w=vel_w, quat_wxyz=quat_wxyz, joints_rad=joints_rad)
        target_w, heading_rad = random.in_ball(REACH_M) * level["target"], random.around(0.0, math.pi) * level["target"]
        goal = Station(centre_w + target_w, heading_rad, joints_rad, joint_rates)
        return Start(body, goal, progress=progress, flow_share=level["current"])

    def _arm(self, progress: Values, time_s: Scalar) -> tuple[Vec, Vec]:
        """The wanted angles and rates."""
        phase_rad, swing_rad = progress["phase_rad"] + progress["pace_rad_s"] * time_s, progress["swing_rad"]
        return self.example_body.joints_rad + swing_rad * phase_rad.map(sin), swing_rad * progress[
            "pace_rad_s"
        ] * phase_rad.map(cos)

    def _errors(self, step: Step) -> tuple[Scalar, Vec]:
        """The sine of half the turn to the wanted attitude, and each joint's error."""
        assert isinstance(step.goal, Station) and isinstance(step.body, Jointed)
        half_rad = 0.5 * step.goal.heading_rad
        turn = quat_multiply(Vec([cos(half_rad), 0.0, 0.0, -sin(half_rad)]), step.body.quat_wxyz)
        return norm(turn[1:]), abs(step.goal.joints_rad - step.body.joints_rad)

    def advance(self, step: Step) -> Step:
        turn, joints_rad = self._errors(step)
        there = (step.distance_m <= SUCCESS_RADIUS_M) & (turn <= math.sin(SUCCESS_RAD / 2))
        there &= joints_rad.reduce(maximum) <= SUCCESS_RAD  # or it could succeed by keeping the arm still
        held_s = where(there, step.progress["held_s"] + self.settings.control_dt, 0.0)
        goal = Station(step.goal.pos_w, step.goal.heading_rad, *self._arm(step.progress, step.time_s))
        return replace(step, goal=goal, progress=step.progress | {"held_s": held_s})

    def reward(self, step: Step) -> Mapping[str, Number]:
        (turn, joints_rad), change = self._errors(step), step.action - step.last_action
        return {
            "alive": 6.0,
            "approach": -0.7 * step.distance_m,
            "precision": -0.5 * step.distance_m / (step.distance_m + 0.1),
            "attitude": -2 * turn,
            "arm": -5 * joints_rad.sum() / len(joints_rad),
            "smoothness": -0.1 * dot(change, change),
            "spin": -0.02 * dot(step.body.omega_b, step.body.omega_b),
        }

    def failed(self, step: Step) -> Scalar:
        return step.distance_m > _LOST_M

    def succeeded(self, step: Step) -> Scalar:
        return step.progress["held_s"] > HOLD_S - self.settings.control_dt / 2

    def measures(self, step: Step) -> Mapping[str, Number]:
        turn, joints_rad = self._errors(step)
        return {
            "attitude_error_deg": math.degrees(2) * turn,
            "joint_error_deg": math.degrees(1) * joints_rad.reduce(maximum),
        }
