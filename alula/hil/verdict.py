"""Judge a flight by the vehicle's true state."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from alula.control.limits import Limits
from alula.control.task_graphs import TaskGraphs
from alula.field.curves import Spline
from alula.firmware_bridge.status import Phase, Reason
from alula.hil.flight import DISARMED, FlightLog, tilts_deg
from alula.hil.pilot import Pilot
from alula.hil.reference import Leg, legs_of
from alula.hil.results import Check, Lap, ScenarioResult
from alula.hil.scenario import Event, Scenario
from alula.sim.task import AIRBORNE_M, TOUCHING_M

Rows = Iterator[tuple[str, object, str, str]]  # name, passed, found, limit

_MAX_HAND_OVER_STEP = 0.1  # of hover thrust, in one tick
_LANDED_TILT_DEG = 20.0
_SPEED_TICKS, _SPEED_MARGIN = 100, 1.05  # over so many, a lost packet hardly shows
# As docs/supervisor.md gives them, apart from the module's C, so that a slower guard fails here.
_STALE_AFTER_S = {"gyro": 0.03, "all": 0.03, "attitude": 0.05}
_BATTERY_LOW_FOR_S = 1.0


def _first(flags: NDArray[np.bool_]) -> int | None:
    return int(flags.argmax()) if flags.any() else None


class Verdict:
    def __init__(self, scenario: Scenario, log: FlightLog, task: TaskGraphs) -> None:
        self.scenario, self.log, self.task = scenario, log, task
        self.heights_m = log.truth[:, 2] - task.vehicle.rest_height_m
        self.touching = np.maximum.accumulate(self.heights_m > AIRBORNE_M) & (self.heights_m < TOUCHING_M)
        self.lands = scenario.limits.touch_down_m_s is not None
        self.legs = legs_of(scenario, task)
        self.waypoint_errors_m = [self._last_second(log.errors_m, leg) for leg in range(len(self.legs))]
        first = self.legs[-1].ticks.start if scenario.race else 0  # only the fallback can fly to the start
        self.policy_fraction = float(log.by_policy[first:].sum() / max(log.flying[first:].sum(), 1))

        self.tracking_error_m = float(log.errors_m[log.on_curve].mean()) if log.on_curve.any() else None
        last_gate = _first(log.gates_passed[first:] == len(task.track.gates)) if task.track else None
        self.racing = range(first, len(log.time_s) if last_gate is None else first + last_gate)
        self.lap = self._lap() if last_gate else None

    def _broken_off(self, leg: Leg) -> bool:
        """A fault ends a curve for good."""
        faults = (event.ticks(leg.dt_s).start for event in self.scenario.events if event.expect)
        return bool(leg.event.curve) and any(tick in leg.ticks for tick in faults)

    def _lap(self) -> Lap:
        truth, time_s = self.log.truth[self.racing.start : self.racing.stop + 1], len(self.racing) * self.task.sim_dt
        flown_m = np.linalg.norm(np.diff(truth[:, :3], axis=0), axis=1).sum()
        return Lap(
            time_s=time_s, mean_speed_m_s=flown_m / time_s, top_speed_m_s=np.linalg.norm(truth[:, 3:6], axis=1).max()
        )

    @property
    def crashed(self) -> bool:
        return not all(passed for _, passed, *_ in self._ground()) or bool(self._strikes.any())

    @property
    def _strikes(self) -> NDArray[np.bool_]:
        """The fallback knows nothing of gates, so where it is meant to take over they are not held against it."""
        return self.log.struck & (self.log.by_policy | (self.scenario.race == "finish"))

    def result(self, pilot: Pilot, limits: Limits | None) -> ScenarioResult:
        rows = [*self._motors(pilot), *self._ground(), *self._path(), *self._curves(), *self._race()]
        rows += self._supervisor(pilot, limits or Limits())
        checks = tuple(Check(name=name, passed=bool(ok), found=found, limit=limit) for name, ok, found, limit in rows)
        return ScenarioResult(
            passed=all(check.passed for check in checks),
            bit_exact=bool(self.log.compared.any() and not self.log.differs.any()),
            final_error_m=self.waypoint_errors_m[-1],
            policy_fraction=self.policy_fraction,
            waypoint_errors_m=tuple(self.waypoint_errors_m),
            tracking_error_m=self.tracking_error_m,
            gates_passed=self.log.gates_passed[-1] if self.scenario.race else None,
            lap=self.lap,
            checks=checks,
            timing=pilot.timing(),
            step_cycles=pilot.step_cycles(),
        )

    def _last_second(self, values: NDArray[np.float64], leg: int) -> float:
        within = values[self.log.leg == leg][-round(1 / self.task.sim_dt) :]
        return float(within.mean()) if len(within) else 0.0  # a goal that is replaced on its own tick

    def _motors(self, pilot: Pilot) -> Rows:
        log, idle = self.log, np.float32(self.task.vehicle.propulsion.idle)
        if pilot.compares:
            differing, compared = log.differs.sum(), log.compared.sum()
            name = f"The target's {pilot.compares} match the host build's, bit for bit"
            yield name, compared and not differing, f"{differing} of {compared:,} differ", "0"
        unasked = np.abs(log.motors[(log.leg == DISARMED) | ~log.flying]).max(initial=0)
        yield "Motors are off unless it flies", unasked == 0, f"{unasked:g}", "0"
        # An autopilot's own controller has its own idle.
        driven = log.motors[log.by_policy if pilot.report_delay_s else log.flying]
        low, high = (driven.min(), driven.max()) if len(driven) else (math.nan, math.nan)
        yield "Motors stay in range", idle <= low and high <= 1, f"{low:.3f} to {high:.3f}", f"{idle:.3f} to 1"

        yield from self._chatter("Motor chatter", range(len(log.time_s))[-round(1 / self.task.sim_dt) :])

    def _chatter(self, name: str, ticks: range) -> Rows:
        """From every tick, since the commands jump on those on which the policy runs."""
        period, limit = round(self.task.control_dt / self.task.sim_dt), self.scenario.limits.chatter
        if len(ticks) > period and self.log.by_policy[ticks].all():
            motors = self.log.motors[ticks]
            chatter = np.sqrt(np.mean((motors[period:] - motors[:-period]) ** 2))
            yield name, chatter <= limit, f"{chatter:.3f}", f"{limit:g}"

    def _ground(self) -> Rows:
        log, limit_m_s = self.log, self.scenario.limits.touch_down_m_s
        if limit_m_s is None:
            yield "No touch of the ground after take-off", not self.touching.any(), f"{self.touching.sum()} ticks", "0"
            return
        down = _first(self.touching)
        speed_m_s = math.inf if down is None else float(np.linalg.norm(log.truth[down - 1, 3:6]))
        found = "it did not come down" if down is None else f"{speed_m_s:.2f} m/s"
        yield "Speed at touch-down", speed_m_s <= limit_m_s, found, f"{limit_m_s:g} m/s"
        tilt_deg, height_m = log.tilts_deg[-1], self.heights_m[-1]
        rests = tilt_deg <= _LANDED_TILT_DEG and height_m < AIRBORNE_M
        yield "It ends on the ground, upright", rests, f"{tilt_deg:.0f}° at {height_m:.2f} m", f"{_LANDED_TILT_DEG:g}°"
        if log.phase[-1] != Phase.DESCEND:  # without a state it cannot know that it is down
            yield "It ends with its motors off", not log.flying[-1], Phase(log.phase[-1]).name.lower(), "disarmed"

    def _path(self) -> Rows:
        log, scenario, limits = self.log, self.scenario, self.scenario.limits
        tilt_deg = log.tilts_deg.max()
        yield "Largest tilt", tilt_deg <= limits.tilt_deg, f"{tilt_deg:.0f}°", f"{limits.tilt_deg:.0f}°"
        if scenario.fence_w:
            out_m = np.linalg.norm(log.truth[:, :3] - log.truth[:, :3].clip(*scenario.fence_w), axis=1).max()
            yield (
                "Outside the fence",
                out_m <= limits.outside_fence_m,
                f"{out_m:.2f} m",
                f"{limits.outside_fence_m:g} m",
            )
        for index, error_m in enumerate(
            self.waypoint_errors_m[: -1 if self.lands or scenario.race == "abort" else None]
        ):
            if self._broken_off(self.legs[index]) or (scenario.race and not index):  # the module judges a race's start
                continue
            limit_m = limits.error_m + self._drift_m + self._last_second(log.estimate_error_m, index)
            name = f"Error at waypoint {index}" if index else "Error at the first goal"
            name = "Error at the finish" if scenario.race else name
            yield name, error_m <= limit_m, f"{1e3 * error_m:.1f} mm", f"{1e3 * limit_m:.0f} mm"

    @property
    def _drift_m(self) -> float:
        """No controller can see the error of its position source, so that is allowed for."""
        return 3 * self.scenario.world_for(self.task).drift_m_per_sqrt_s * math.sqrt(self.scenario.duration_s)

    def _curves(self) -> Rows:
        log, legs = self.log, [leg for leg in self.legs if leg.event.curve and leg.ticks]
        for number, leg in enumerate(legs, start=1):
            curve = f"curve {number}" if len(legs) > 1 else "the curve"
            along = leg.ticks.start + np.flatnonzero(log.on_curve[leg.ticks])
            if (refusal := log.refusal[leg.ticks.start]) or not len(along):
                yield f"It takes up {curve}", False, refusal or "it never came onto it", "it does"
                continue
            ticks = range(along[0], along[-1] + 1)
            errors_m = log.errors_m[ticks]
            limit_m = self.scenario.limits.tracking_error_m + self._drift_m + log.estimate_error_m[ticks].mean()
            found = f"{1e3 * errors_m.mean():.1f} mm (worst {1e3 * errors_m.max():.0f})"
            yield f"Error along {curve}", errors_m.mean() <= limit_m, found, f"{1e3 * limit_m:.0f} mm"
            yield from self._chatter(f"Motor chatter along {curve}", ticks)
            if leg.event.spline and not leg.event.stream_hz and not self._broken_off(leg):
                yield from self._spline(leg.event.spline, leg, curve)

    def _spline(self, spline: Spline, leg: Leg, name: str) -> Rows:
        """Its timing is the module's own, so it is held to what was asked."""
        path_w, met, within_m = self.log.truth[leg.ticks, :3], 0, self.scenario.limits.error_m + self._drift_m
        for point_w in spline.waypoints_w:
            if (tick := _first(np.linalg.norm(path_w - point_w, axis=1) <= within_m)) is None:
                break
            path_w, met = path_w[tick:], met + 1
        count = len(spline.waypoints_w)
        yield f"Waypoints of {name} met, in order", met == count, f"{met}", f"all {count}, to {1e3 * within_m:.0f} mm"
        along_w = self.log.goal_w[leg.ticks][self.log.on_curve[leg.ticks]][::_SPEED_TICKS]
        top_m_s = np.linalg.norm(np.diff(along_w, axis=0), axis=1).max(initial=0) / (_SPEED_TICKS * leg.dt_s)
        limit_m_s = _SPEED_MARGIN * spline.speed_m_s
        yield f"Top speed of {name}", top_m_s <= limit_m_s, f"{top_m_s:.2f} m/s", f"{limit_m_s:.2f} m/s"

    def _race(self) -> Rows:
        log, track, limit_s = self.log, self.task.track, self.scenario.limits.lap_s
        if not track:
            return
        if refusal := log.refusal[self.racing.start]:
            yield "It takes up the race", False, refusal, "it does"
        strike = _first(self._strikes)
        found = "none" if strike is None else f"at {log.time_s[strike]:.2f} s, after {log.gates_passed[strike]} gates"
        yield "No strike of a gate", strike is None, found, "none"
        if self.scenario.race == "finish":
            yield "Gates passed, in order", self.lap, f"{log.gates_passed[-1]}", f"all {len(track.gates)}"
            yield from self._chatter("Motor chatter in the race", self.racing)
        if self.lap and limit_s:
            yield "Lap time", self.lap.time_s <= limit_s, f"{self.lap.time_s:.2f} s", f"{limit_s:g} s"

    def _supervisor(self, pilot: Pilot, limits: Limits) -> Rows:
        log, least = self.log, self.scenario.limits.policy_fraction
        faults = ", ".join(Reason(code).name.lower() for code in dict.fromkeys(log.reason) if Reason(code).is_fault)
        found = f"{self.policy_fraction:.1%}" + (f" (guards: {faults})" if faults else "")
        yield "Share flown by the policy", self.policy_fraction >= least, found, f"{least:.0%}"

        for event in self.scenario.events:
            if event.expect:
                yield self._take_over(event, pilot.report_delay_s, limits)

        asked = np.isin(log.reason[1:], [Reason.USE_POLICY, Reason.USE_FALLBACK])
        switches = asked & log.flying[:-1] & (log.by_policy[1:] != log.by_policy[:-1])
        if pilot.report_delay_s:  # the step into an autopilot's own controller is that controller's
            switches &= log.by_policy[1:]
        if switches.any():
            step = np.abs(np.diff(log.motors.mean(axis=1)))[switches].max() / self.task.vehicle.hover_motors.mean()
            limit = f"{_MAX_HAND_OVER_STEP:.0%} of hover"
            yield "Step in thrust at a hand-over", step <= _MAX_HAND_OVER_STEP, f"{step:.1%}", limit

    def _take_over(self, event: Event, slack_s: float, limits: Limits) -> tuple[str, object, str, str]:
        log, expected = self.log, " or ".join(event.expect)
        name, begins = f"The fallback takes over on {expected}", event.ticks(self.task.sim_dt).start
        out = _first(~log.by_policy[begins:])
        if not log.by_policy[max(begins - 1, 0)]:
            return name, False, "the policy was not flying", expected
        if out is None:
            return name, False, "it did not", expected
        if (reason := Reason(log.reason[begins + out])).name.lower() not in event.expect:
            return name, False, f"on {reason.name.lower()}", expected
        taken_s, detectable_s = out * self.task.sim_dt, self._detectable_s(event, reason, limits)
        if detectable_s is None:
            return name, True, f"after {1e3 * taken_s:.0f} ms", expected
        late_s, limit_s = max(taken_s - detectable_s, 0), self.task.control_dt + slack_s
        return (
            name,
            late_s <= limit_s + 1e-9,
            f"{1e3 * late_s:.0f} ms after it could be known",
            f"{1e3 * limit_s:.0f} ms",
        )

    def _detectable_s(self, event: Event, reason: Reason, limits: Limits) -> float | None:
        """How long after the event its fault shows in the module's inputs. None where no one instant does."""
        seen = self.log.estimate[event.ticks(self.task.sim_dt).start :]
        fence_w = self.scenario.fence_w or (-np.inf, np.inf)
        beyond = {
            Reason.TILT: tilts_deg(seen) > limits.max_tilt_deg,
            Reason.RATE: np.linalg.norm(seen[:, 10:], axis=1) > limits.max_rate_rad_s,
            Reason.SPEED: np.linalg.norm(seen[:, 3:6], axis=1) > limits.max_speed_m_s,
            Reason.FENCE: (seen[:, :3] != seen[:, :3].clip(*np.array(fence_w, np.float32))).any(axis=1),
        }
        if reason in beyond:
            first = _first(beyond[reason])
            return math.inf if first is None else first * self.task.sim_dt
        position_s = limits.for_c(self.task.world)["max_position_age_us"] / 1e6
        return {
            Reason.STALE_STATE: _STALE_AFTER_S.get(str(event.freeze), position_s),
            Reason.SETPOINT_LOST: limits.setpoint_timeout_s,
            Reason.BATTERY: _BATTERY_LOW_FOR_S,
            Reason.ASTRAY: None,
            Reason.SATURATION: None,
        }.get(reason, 0.0)
