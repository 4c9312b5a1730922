"""What a log says by itself: who flew, how well, and how the motors and the link fared."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from alula.field.procedure import GOAL_TRACE
from alula.firmware_bridge.px4_client import printable
from alula.firmware_bridge.status import Phase, Reason
from alula.identify.airborne import RUNNING
from alula.logs import FlightLog, Signal
from alula.logs.onboard import ADAPTER_TRACE, ENGAGED, SHADOW
from alula.logs.records import Array, Event

_SATURATED = 0.98
_ROLES = ("stock", "shadow", "policy")
_CAUSES = ("", "as asked", "as it was not in the air", "as the pilot or the autopilot took over", "on a fault")
_MEANINGS = {reason.name.lower(): reason.meaning for reason in Reason}


@dataclass(frozen=True)
class Moment:
    time_s: float
    kind: str
    text: str


@dataclass(frozen=True)
class Tracking:
    """By the autopilot's estimate."""

    seconds: float
    mean_error_m: float
    worst_error_m: float
    worst_at_s: float


@dataclass(frozen=True)
class Motors:
    """While they ran, in the log's order."""

    unit: str
    mean: list[float]
    most: list[float]
    saturated_share: float  # of the time, for which any was at its top


@dataclass(frozen=True)
class Link:
    state_hz: float
    longest_gap_s: float
    worst_loss: float | None  # over a few seconds
    round_trip_s: float | None
    worst_round_trip_s: float | None


def noted(log: FlightLog, kind: str) -> Mapping[str, Any]:
    return next((event.values for event in reversed(log.events) if event.kind == kind), {})


def _during(signal: Signal, start_s: float, end_s: float) -> Signal:
    inside = (signal.time_s >= start_s) & (signal.time_s <= end_s)
    return Signal(signal.time_s[inside], signal.values[inside], signal.source)


def goals(log: FlightLog) -> Signal | None:
    """Whether the policy flies, and the goal's position, for as long as the vehicle's is known."""
    if (goal := log.traces.get(GOAL_TRACE)) and goal.values.shape[1] >= 4:
        time_s, rows = goal.time_s, goal.values[:, :4]
    elif record := log.traces.get(ADAPTER_TRACE):
        running = record.values[:, 2] != Phase.DISARMED
        time_s = record.time_s[running]
        rows = np.column_stack([record.values[:, 0] == ENGAGED, record.values[:, 4:7]])[running]
    else:
        return None
    known = np.isfinite(rows).all(axis=1)
    found = log.pos_w and _during(Signal(time_s[known], rows[known], "goal"), *log.pos_w.time_s[[0, -1]])
    return found if found and len(found.time_s) > 1 else None


def errors_m(log: FlightLog, goal: Signal) -> Array:
    assert log.pos_w
    return np.linalg.norm(log.pos_w.at(goal.time_s) - goal.values[:, 1:], axis=1)


def tracking(log: FlightLog) -> dict[str, Tracking]:
    if not (goal := goals(log)):
        return {}
    found, errors, by_policy = {}, errors_m(log, goal), goal.values[:, 0] > 0
    steps_s = np.diff(goal.time_s, append=goal.time_s[-1]).clip(max=0.5)  # a longer one is a pause
    for who, rows in (("policy", by_policy), ("stock", ~by_policy)):
        if rows.any():
            own = errors[rows]
            figures = steps_s[rows].sum(), own.mean(), own.max(), goal.time_s[rows][own.argmax()]
            found[who] = Tracking(*map(float, figures))
    return found


def _running(log: FlightLog) -> Signal | None:
    if not (commands := log.commands):
        return None
    rows = commands.values.mean(axis=1) > RUNNING
    if log.airborne:
        rows &= log.airborne.held(commands.time_s)[:, 0] > 0.5
    return Signal(commands.time_s[rows], commands.values[rows], commands.source) if rows.any() else None


def motors(log: FlightLog) -> Motors | None:
    if not (running := _running(log)):
        return None
    values, unit = running.values, "throttle" if log.command_kind == "throttle" else "share of full thrust"
    saturated = float((values.max(axis=1) >= _SATURATED).mean())
    return Motors(unit, values.mean(axis=0).tolist(), values.max(axis=0).tolist(), saturated)


def link_notes(log: FlightLog) -> Signal:
    """The share lost and the round trip, each second. NaN where one is not known."""
    notes = [event for event in log.events if event.kind == "link"]
    rows = [[note.values.get(key) for key in ("loss", "round_trip_s")] for note in notes]
    values = np.array([[v if isinstance(v, float) and math.isfinite(v) else math.nan for v in row] for row in rows])
    return Signal(np.array([note.time_s for note in notes]), values.reshape(-1, 2), "link")


def link(log: FlightLog) -> Link | None:
    """From the arming on, if there was one."""
    if not (log.quat_wxyz and "MAVLink" in log.format):
        return None
    start_s = next((event.time_s for event in log.events if event.kind == "stage"), 0.0)
    heard_s = _during(log.quat_wxyz, start_s, math.inf).time_s
    if len(heard_s) < 2:
        return None
    end_s = max([heard_s[-1], *(event.time_s for event in log.events)])  # a link that never came back counts too
    losses, trips_s = (column[np.isfinite(column)] for column in _during(link_notes(log), start_s, math.inf).values.T)
    return Link(
        state_hz=float((len(heard_s) - 1) / np.ptp(heard_s)),
        longest_gap_s=float(np.diff(heard_s, append=end_s).max()),
        worst_loss=float(losses.max()) if len(losses) else None,
        round_trip_s=float(np.median(trips_s)) if len(trips_s) else None,
        worst_round_trip_s=float(trips_s.max()) if len(trips_s) else None,
    )


def _guard(name: object) -> str:
    return f"{name}: {_MEANINGS.get(str(name), 'one that this Alula does not know')}"


def _told(event: Event) -> str:
    """Nothing, for those that the tables show."""
    values = event.values
    match event.kind:
        case "guard":
            return _guard(values.get("name"))
        case "stage" | "control" | "hover":
            return str(values.get("name"))
        case "mode":
            return f"{values.get('name')}, {'armed' if values.get('armed') else 'disarmed'}"
        case "warning" | "console":
            return str(values.get("text"))
        case "taken_over":
            return f"by the pilot or a failsafe: {values.get('by')}"
        case "preflight":
            return "passed" if values.get("passed") else "failed"
    return ""


def _on_board(record: Signal) -> Iterator[Moment]:
    """A shadow's guard leaves its role as it is, and shows in its phase."""
    whole = np.isfinite(record.values[:, :4]).all(axis=1)
    time_s, states = record.time_s[whole], record.values[whole, :4].astype(int)
    befores = np.vstack([np.zeros((1, 4), int), states[:-1]])
    for row in np.flatnonzero((states != befores).any(axis=1)):
        (role, cause, phase, reason), (old_role, _, old_phase, old_reason) = states[row], befores[row]
        again = role == SHADOW and old_phase == Phase.POLICY and phase not in (Phase.POLICY, Phase.DISARMED)
        if 0 < reason < len(Reason) and (reason != old_reason or again):
            yield Moment(float(time_s[row]), "guard", _guard(Reason(int(reason)).name.lower()))
        if role != old_role and role < len(_ROLES) and cause < len(_CAUSES):
            yield Moment(float(time_s[row]), "control", f"{_ROLES[role]}, {_CAUSES[cause]}")


def timeline(log: FlightLog) -> list[Moment]:
    told = ((event, printable(_told(event))) for event in log.events)
    moments = [Moment(max(0.0, event.time_s), event.kind.replace("_", " "), text) for event, text in told if text]
    if record := log.traces.get(ADAPTER_TRACE):
        moments += _on_board(record)
    return sorted(moments, key=lambda moment: moment.time_s)


def ending(log: FlightLog) -> tuple[bool | None, str]:
    """Whether the flight was completed, which only Alula's own log tells, and in words."""
    if outcome := noted(log, "outcome"):
        if outcome.get("completed"):
            return True, "The flight was completed."
        return False, printable(f"Cut short at '{outcome.get('stage')}'. {outcome.get('why')} {outcome.get('ending')}")
    if stage := noted(log, "stage"):
        return False, printable(f"The log stops at '{stage.get('name')}': Alula was killed, or its disk was full.")
    return (False, "Nothing was armed.") if noted(log, "flight") else (None, "")
