"""The go-to task: reach a goal from a random start, and hold it."""

import math
from dataclasses import dataclass

from alula.control.observation import REACH_M, heading_b
from alula.control.rotation import quat_about, quat_multiply, rotation_matrix
from alula.control.state import Goal, Motion
from alula.kernels import Random, Scalar, Vec, choose, clamp, concat, dot, lift, maximum, minimum, norm, where
from alula.sim.settings import EnvSettings
from alula.vehicle import Vehicle

SUCCESS_RADIUS_M = 0.1
HOLD_S = 1.0
TOUCHING_M, AIRBORNE_M = 0.02, 0.15  # heights above rest
_START_SPEED_M_S = 1.0
_START_TILT_RAD = math.radians(45)
_GOAL_HEIGHT_M = 4.0  # for starts in the air, which have room to recover
_LOST_M = 3.0
_TIP_PER_ARM = 1.5  # about how far out a propeller's tip is
_APPROACH_PER_S = 2.0  # a wanted velocity answers to an action far sooner than a position does


@dataclass(frozen=True)
class Progress:
    last_action: Vec
    airborne: Scalar
    held_s: Scalar


class GoTo:
    def __init__(self, vehicle: Vehicle, settings: EnvSettings) -> None:
        self.vehicle, self.settings = vehicle, settings

    def start(self, key: Scalar, action_size: int) -> dict[str, object]:
        random = Random(key)
        yaw = quat_about(Vec([0.0, 0.0, 1.0]), random.around(0.0, math.pi))
        tilt = quat_about(concat(random.direction(2), 0.0), random.uniform(0.0, _START_TILT_RAD))
        offset_w = random.in_ball(REACH_M)

        high_goal_w = Vec([0.0, 0.0, _GOAL_HEIGHT_M])
        in_air = Motion(
            high_goal_w + offset_w, random.in_ball(_START_SPEED_M_S), quat_multiply(tilt, yaw), Vec.zeros(3)
        )
        rest_m = self.vehicle.rest_height_m
        low_goal_w = Vec([0.0, 0.0, rest_m + maximum(abs(offset_w[2]), 0.3)])
        on_ground = Motion(concat(offset_w[:2], rest_m), Vec.zeros(3), yaw, Vec.zeros(3))

        flying = random.uniform() >= self.settings.ground_starts
        body, goal_w = choose(flying, (in_air, high_goal_w), (on_ground, low_goal_w))
        progress = Progress(Vec.zeros(action_size), flying, lift(0.0))
        return {"body": body, "flying": flying, "goal": Goal(goal_w, lift(0.0)), "progress": progress}

    def judge(self, progress: Progress, body: Motion, goal: Goal, action: Vec) -> dict[str, object]:
        action = action.map(clamp, -1.0, 1.0)
        world_to_body = rotation_matrix(body.quat_wxyz).T
        distance_m = norm(goal.pos_w - body.pos_w)
        height_m = body.pos_w[2] - self.vehicle.rest_height_m
        up_b = world_to_body @ Vec([0.0, 0.0, 1.0])
        sin_tilt = norm(up_b[:2])
        change = action - progress.last_action
        reward = {
            "alive": lift(2.0),
            "approach": -minimum(0.3 * norm(body.vel_w - _APPROACH_PER_S * (goal.pos_w - body.pos_w)), 1.5),
            "precision": -0.5 * distance_m / (distance_m + 0.05),
            "smoothness": -minimum(0.5 * dot(change, change), 0.3),
            "spin": -minimum(dot(Vec([0.002, 0.002, 0.01]), body.omega_b * body.omega_b), 0.5),
            # Turning before it is clear of the ground tips a real vehicle over.
            "level_take_off": where(progress.airborne, 0.0, -0.7 * norm(action[1:]) - 1.5 * sin_tilt),
        }
        if self.settings.observation == "precise":  # the classic observation has no heading to hold
            reward["heading"] = -0.1 * norm(heading_b(goal, world_to_body) - Vec([1.0, 0.0]))

        arm_m = max(math.hypot(*rotor.pos_b[:2]) for rotor in self.vehicle.rotors)
        toppled = ((up_b[2] < 0.5) & (height_m < arm_m)) | (body.pos_w[2] < _TIP_PER_ARM * arm_m * sin_tilt)
        came_down = progress.airborne & (height_m < TOUCHING_M)
        held_s = where(distance_m <= SUCCESS_RADIUS_M, progress.held_s + self.settings.control_dt, 0.0)
        return {
            "progress": Progress(action, progress.airborne | (height_m > AIRBORNE_M), held_s),
            "reward": reward,
            "failed": toppled | came_down | (distance_m > _LOST_M),
            "success": held_s > HOLD_S - self.settings.control_dt / 2,
            "error_m": distance_m,
        }
