"""The observation of a policy from elsewhere, built from a list of fields.

Its world has its origin at the goal and its x axis along the goal's heading, so any setpoint will do.
"""

import math
from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from alula.control.observation import View, heading_b
from alula.control.rotation import quat_about, quat_multiply, rotation_matrix
from alula.errors import suggest
from alula.kernels import Scalar, Vec, choose, clamp, concat, maximum, minimum, norm, where
from alula.kernels.functions import polynomial
from alula.schema import Schema
from alula.vehicle.description import AnyCase

Axes = Annotated[Literal["flu", "frd"], AnyCase]
Modest = Annotated[float, Field(ge=-1e6, le=1e6)]
_AS_LIST = BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given])
OneOrEach = Annotated[tuple[Modest, ...], _AS_LIST]

_VECTORS = ("position", "goal", "velocity", "angular_velocity")  # these need a frame
_SIZES = dict.fromkeys((*_VECTORS, "gravity", "euler"), 3) | {"rotation": 9, "quaternion_wxyz": 4, "quaternion_xyzw": 4}
_VALUES = [*_SIZES, "last_action", "constant"]


def one_of(names: Sequence[str]) -> BeforeValidator:
    """In any letter case, with the nearest name for a slip."""

    def check(word: object) -> str:
        name = str(word).lower().replace("-", "_").replace(" ", "_")
        if name not in names:
            raise ValueError(f"there is no '{word}'. {suggest(name, list(names))}")
        return name

    return BeforeValidator(check)


class ObservedField(Schema):
    """In SI units it is cut down to `take` and clipped. Then it is scaled, and the offset is added."""

    value: Annotated[str, one_of(_VALUES)]
    frame: Annotated[Literal["world", "body"], AnyCase] | None = None
    take: Annotated[tuple[Annotated[int, Field(ge=0)], ...], _AS_LIST] = ()
    steps_ago: Annotated[int, Field(ge=1, le=64)] = 1
    clip: OneOrEach = ()
    scale: OneOrEach = (1.0,)
    offset: OneOrEach = (0.0,)

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        if self.value in _VECTORS and not self.frame:
            raise ValueError(f"{self.value} needs `frame: world` or `frame: body`")
        if self.frame and self.value not in _VECTORS:
            raise ValueError(f"{self.value} takes no frame; only {', '.join(_VECTORS)} do")
        if self.steps_ago > 1 and self.value != "last_action":
            raise ValueError("only last_action takes steps_ago")
        if any(limit <= 0 for limit in self.clip):
            raise ValueError("clip is how far each value may be from zero, so it must be positive: write 1 for ±1")
        return self

    def whole_size(self, actions: int) -> int:
        return _SIZES.get(self.value) or (actions if self.value == "last_action" else len(self.offset))

    def size(self, actions: int) -> int:
        """Raises ValueError if its lists do not fit."""
        if any(index >= self.whole_size(actions) for index in self.take):
            raise ValueError(f"take counts from 0, and {self.value} has {self.whole_size(actions)} values")
        size = len(self.take) or self.whole_size(actions)
        for key in ("clip", "scale", "offset"):
            if len(getattr(self, key)) not in (0 if key == "clip" else 1, 1, size):
                raise ValueError(f"{key} must be one number, or {size} for each value of {self.value}")
        return size


def atan2(y: Scalar, x: Scalar) -> Scalar:
    """Within a millionth of a radian."""
    ratio = minimum(abs(x), abs(y)) / maximum(maximum(abs(x), abs(y)), 1e-30)
    beyond = ratio > math.tan(math.pi / 8)  # where the series is slow, it is taken about 45°
    small = where(beyond, (ratio - 1) / (ratio + 1), ratio)
    angle = small * polynomial([(-1) ** k / (2 * k + 1) for k in range(7)], small * small) + where(
        beyond, math.pi / 4, 0.0
    )
    angle = where(abs(y) > abs(x), math.pi / 2 - angle, angle)
    angle = where(x < 0, math.pi - angle, angle)
    return where(y < 0, -angle, angle)


def foreign_observation(
    fields: Sequence[ObservedField], axes: Axes, max_turn_rad: float, view: View, actions: Sequence[Vec]
) -> dict[str, Vec]:
    """`actions` are the earlier ones, the latest first."""
    flip = Vec([1.0, 1.0, 1.0] if axes == "flu" else [1.0, -1.0, -1.0])
    ahead, left = heading_b(view.goal, view.world_to_body)
    turn_rad = atan2(left, ahead)  # like a far goal, a far heading is brought within reach
    heading_rad = view.goal.heading_rad - (turn_rad - clamp(turn_rad, -max_turn_rad, max_turn_rad))
    quat = quat_multiply(quat_about(Vec([0.0, 0.0, 1.0]), -heading_rad), view.quat_wxyz)
    quat = concat(quat[0], flip * quat[1:])
    rotation, quat = rotation_matrix(quat), choose(quat[0] < 0, -quat, quat)
    (r00, _, _), (r10, _, _), last_row = rotation.rows
    in_body = {
        "position": -view.offset_b,
        "goal": view.offset_b,
        "velocity": view.world_to_body @ view.vel_w,
        "angular_velocity": view.omega_b,
    }
    others = {
        "gravity": -flip[2] * last_row,
        "euler": Vec([atan2(last_row[1], last_row[2]), atan2(-last_row[0], norm(last_row[1:])), atan2(r10, r00)]),
        "rotation": concat(*rotation.rows),
        "quaternion_wxyz": quat,
        "quaternion_xyzw": concat(quat[1:], quat[0]),
    }

    def whole(field: ObservedField) -> Vec:
        if field.frame:
            return flip * in_body[field.value] if field.frame == "body" else rotation @ (flip * in_body[field.value])
        if field.value == "last_action":
            return actions[field.steps_ago - 1]
        return others[field.value] if field.value in others else Vec.zeros(len(field.offset))

    def each(numbers: tuple[float, ...]) -> Vec | float:
        return Vec(numbers) if len(numbers) > 1 else numbers[0]

    observation: dict[str, Vec] = {}
    for number, field in enumerate(fields, 1):
        values = Vec(whole(field)[index] for index in field.take) if field.take else whole(field)
        if field.clip:
            values = values.map(clamp, -each(field.clip), each(field.clip))
        name = f"{field.value}_{number}" if field.value in observation else field.value
        observation[name] = values * each(field.scale) + each(field.offset)
    return observation
