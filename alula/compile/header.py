"""A module's header: the fixed interface, with this module's sizes, limits and hashes."""

import hashlib
from collections.abc import Iterable
from itertools import accumulate
from string import Template

import numpy as np

from alula.compile.laws import goal_kind
from alula.control.actions import Direct
from alula.control.fallback import LANDING_M_S
from alula.control.limits import Limits
from alula.control.path import PATH_TIMES_S
from alula.control.task_graphs import TaskGraphs
from alula.firmware_bridge.manifest import HEADER
from alula.firmware_bridge.module import C_DIRECTORY
from alula.firmware_bridge.status import Phase, Reason, Refusal
from alula.firmware_bridge.structs import MAX_WAYPOINTS
from alula.kernels.graph import group, group_size

TEST_VECTORS = 4  # autopilots arm from inside their control loop, so there is time for only a few


def c_value(value: object) -> str:
    """A float keeps every bit; a list becomes an initialiser."""
    if isinstance(value, list):
        return f"{{{', '.join(map(c_value, value))}}}"
    return f"{np.float32(value)!s}f" if isinstance(value, float) else str(value)


def _goal_definitions(task: TaskGraphs) -> dict[str, object]:
    if goal_kind(task) == "path":
        return {"own_goal": 1, "follows_path": 1, "max_waypoints": MAX_WAYPOINTS}
    if not (task.races and task.track):
        return {}
    track, memory = task.track, group(task.engage.outputs, "memory")
    offsets = dict(zip(memory, accumulate(map(len, memory.values()), initial=0), strict=False))
    points_w = np.array([track.room.low_w, track.room.high_w]) if track.room else track.waypoints_w
    return {
        "own_goal": 1,
        "gates": len(track.gates),
        "start_w": list(track.start_w),
        "track_low_w": points_w.min(0).tolist(),
        "track_high_w": points_w.max(0).tolist(),
        "memory_target_at": offsets["memory.course.target_w"],
        "memory_passed_at": offsets["memory.course.passed"],
    }


def flight_definitions(task: TaskGraphs, limits: Limits) -> dict[str, object]:
    vehicle, layout, direct = task.vehicle, task.observation_layout, isinstance(task.mode, Direct)
    offsets = zip(layout, accumulate(layout.values(), initial=0), strict=False)
    return {
        "rotors": len(vehicle.rotors),
        "rotor_places": [[*rotor.pos_b[:2], rotor.spin_sign] for rotor in vehicle.rotors],
        "mass_kg": vehicle.mass_kg,
        "full_thrust_n": vehicle.propulsion.full_thrust_n,
        "idle": vehicle.propulsion.idle,
        "hover": float(vehicle.hover_motors.mean()),
        "landing_m_s": LANDING_M_S,
        **limits.for_c(task.world),
        "memory_size": group_size(task.engage.outputs, "memory"),
        "position_age_us": round(task.world.estimate_age_s * 1e6),
        "tick_us": round(task.sim_dt * 1e6),
        "policy_period_us": round(task.control_dt * 1e6),
        **{f"observation_{name}_at": offset for name, offset in offsets},
        **{f"action_{name}_at": index for index, name in enumerate(task.actions)},
        **({"direct": 1} if direct else {}),
        **dict(zip(("min_action", "max_action"), task.mode.clip, strict=True)),
        "commands": len(task.actions) + 4 * direct,
        "path_samples": len(PATH_TIMES_S),
        "path_times_s": list(PATH_TIMES_S),
        **_goal_definitions(task),
        "test_vectors": TEST_VECTORS,
        "layout_hash": f'"{task.layout_hash}"',
    }


def _enum(members: Iterable[Phase | Reason | Refusal]) -> str:
    return "\n".join(f"    {f'ALULA_{m.name} = {m.value},':<28} /* {m.meaning} */" for m in members)


def _render(definitions: dict[str, object]) -> str:
    lines = (f"#define ALULA_{name.upper().replace('.', '_')} {c_value(value)}" for name, value in definitions.items())
    template = Template((C_DIRECTORY / f"{HEADER}.in").read_text())
    return template.substitute(
        definitions="\n".join(lines), phases=_enum(Phase), reasons=_enum(Reason), refusals=_enum(Refusal)
    )


def render_header(definitions: dict[str, object], source: str) -> tuple[str, str]:
    """The header for this C, and the hash of the two."""
    code_hash = hashlib.sha256((_render(definitions) + source).encode()).hexdigest()
    return _render(definitions | {"code_hash": f'"{code_hash}"', "layout_id": f"0x{code_hash[:8]}u"}), code_hash
