"""One flight, from arming to landing. However it ends, the autopilot or the pilot is left with the vehicle.

The stock controller takes off and lands, and no order of ours ever stops a motor in the air.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from statistics import fmean

from alula.errors import AlulaError
from alula.field.autopilot import Autopilot, Point, Request, Where
from alula.field.companion import Companion
from alula.field.course import Goal, Lead, Stretch, straight
from alula.field.ending import STALE_S, end_safely
from alula.firmware_bridge.status import Reason
from alula.schema import Schema

GOAL_TRACE, COMMAND_TRACE = "goal", "command"
_POLL_S, _GOAL_PERIOD_S, _RADIO_GOAL_PERIOD_S = 0.01, 0.04, 0.1
_ROUND_TRIP_S = 0.04  # as in the scenario `offboard`
_STALE_OFFBOARD_S = 0.06  # just beyond the supervisor's longest tick
_SWING_RAD_S, _SWING_S = 1.5, 2.0  # the RMS of roll and pitch rates over about that long, while the goal is at rest
_STOCK_TILT_RAD = math.radians(55)
_STILL_M_S, _WEIGH_S, _SETTLE_S = 0.4, 2.0, 2.0
_PATIENCE_S, _SLOWEST_M_S = 20.0, 0.15  # for a climb or a landing: that, and the height at this speed


class Step(StrEnum):
    """In the order of a module's first flights."""

    SHADOW = "shadow"
    SWITCH = "switch"
    MISSION = "mission"


class Stage(StrEnum):
    ARM = "arm"
    TAKE_OFF = "take-off"
    HOVER_CHECK = "hover check"
    HAND_OVER = "hand-over"
    FLY = "fly"
    HAND_BACK = "hand-back"
    LAND = "land"
    END = "end"


_NEAR_GROUND = (Stage.ARM, Stage.TAKE_OFF, Stage.LAND)


@dataclass(frozen=True)
class Plan:
    """With no `where`, no module takes part, and the stock controller flies the course."""

    height_m: float  # of the take-off
    start_w: Point  # where that should end, and the course begins
    course: Sequence[Stretch]
    where: Where | None = None
    step: Step = Step.MISSION
    hover_thrust: tuple[float, float] = (0.0, 1.0)  # the trained range, as shares of full thrust
    fence_w: tuple[Point, Point] | None = None  # of the module's supervisor; with no module, of ours


class Outcome(Schema):
    completed: bool
    stage: Stage  # the last one that was begun
    why: str  # it ended early; empty if it did not
    ending: str  # who has the vehicle now
    flight_s: float
    policy_s: float
    hover_thrust: float | None
    error_m: float | None  # from the goal along the course: the mean, by the autopilot's estimate
    faults: tuple[str, ...]  # of the module's guards, also in a shadow


class _AbortError(AlulaError):
    def __init__(self, why: str, *, land: bool = False) -> None:
        super().__init__(why)
        self.land = land


class Flight:
    """Call `stop` from a signal handler, and read the public fields from a view."""

    def __init__(self, autopilot: Autopilot, plan: Plan, companion: Companion | None = None) -> None:
        self.autopilot, self.seen, self.plan, self._companion = autopilot, autopilot.telemetry, plan, companion
        self.stage, self.doing, self.events, self.by_policy = Stage.ARM, "", list[str](), False
        self.goal: Goal | None = None  # streamed for as long as there is one
        self.switch_held: Callable[[], bool] = bool
        self._lead: Lead | None = None
        self._stop: str | None = None
        self._started_s = self._ticked_s = autopilot.clock()
        self._goal_s = self._quality_s = self._engaged_s = -math.inf
        self.link = autopilot.link_quality()
        self._goal_period_s = _RADIO_GOAL_PERIOD_S if self.link.radio else _GOAL_PERIOD_S
        self._policy_s, self._errors_m, self._faults = 0.0, list[float](), list[Reason]()
        self._swing = 0.0
        self._hover_thrust: float | None = None
        self._fault: Reason | None = self.seen.module.fault if self.seen.module else None

    def stop(self, why: str) -> None:
        self._stop = self._stop or why

    def fly(self) -> Outcome:
        """Only after the user's explicit confirmation. An exception that is no AlulaError is raised at the end."""
        why, unexpected = "", None
        try:
            self._procedure()
            ending = "It has landed and is disarmed."
        except BaseException as error:
            unexpected = None if isinstance(error, AlulaError) else error
            why = f"{type(error).__name__}: {error}" if unexpected else str(error)
            on_rates, self.by_policy, self.goal = bool(self._companion) and self.by_policy, False, None
            land, low = isinstance(error, _AbortError) and error.land, self.stage in _NEAR_GROUND
            ending = end_safely(self.autopilot, on_rates=on_rates, land=land, near_ground=low)
        outcome = Outcome(
            completed=not why,
            stage=self.stage,
            why=why,
            ending=ending,
            flight_s=self.autopilot.clock() - self._started_s,
            policy_s=self._policy_s,
            hover_thrust=self._hover_thrust,
            error_m=fmean(self._errors_m) if self._errors_m else None,
            faults=tuple(fault.name.lower() for fault in self._faults),
        )
        self.stage = Stage.END
        with suppress(OSError):
            self.autopilot.note("outcome", outcome.model_dump(mode="json"))
        if unexpected:
            unexpected.add_note(ending)
            raise unexpected
        return outcome

    def _procedure(self) -> None:
        autopilot, seen, plan = self.autopilot, self.seen, self.plan
        self._begin(Stage.ARM)
        self._tick()
        if plan.where is Where.ONBOARD and (fence_w := plan.fence_w):
            self._order(lambda: autopilot.set_fence(*fence_w))
        ground_m = seen.pos_w[2]
        self._order(autopilot.arm)

        self._begin(Stage.TAKE_OFF)
        self._order(lambda: autopilot.take_off(plan.height_m))
        self._until(
            lambda: seen.airborne and seen.pos_w[2] > ground_m + 0.7 * plan.height_m and self._still(),
            "The vehicle did not reach its take-off height.",
            _PATIENCE_S + plan.height_m / _SLOWEST_M_S,
        )
        w, x, y, z = seen.quat_wxyz
        self.goal = Goal(seen.pos_w, math.atan2(2 * (w * z + x * y), w * w + x * x - y * y - z * z))
        self._order(autopilot.guide)

        self._begin(Stage.HOVER_CHECK)
        self._follow(straight("to the start", self.goal.pos_w, plan.start_w))
        self._weigh()

        if plan.where and plan.step is Step.MISSION:
            self._begin(Stage.HAND_OVER)
            self._hand_over()
            self._pause(_SETTLE_S)
        self._begin(Stage.FLY)
        for stretch in plan.course:
            self._follow(stretch)
        if self.by_policy:
            self._begin(Stage.HAND_BACK)
            self._hand_back()
            self._pause(_SETTLE_S / 2)

        self._begin(Stage.LAND)
        self._order(autopilot.land)
        self.goal = None
        descent_s = _PATIENCE_S + abs(seen.pos_w[2] - ground_m) / _SLOWEST_M_S
        self._until(lambda: not seen.airborne, "The vehicle did not land.", descent_s)
        if seen.armed:
            self._order(autopilot.disarm)
        if plan.step is Step.SWITCH and plan.where and not self._policy_s:
            raise _AbortError("The switch was never held, so the policy did not fly.")

    def _begin(self, stage: Stage) -> None:
        self.stage, self.doing = stage, ""
        self._event("stage", stage)

    def _event(self, kind: str, what: str) -> None:
        self.events.append(f"{self.autopilot.clock() - self._started_s:6.1f} s  {kind}: {what}")
        self.autopilot.note(kind, {"name": what})

    def _still(self) -> bool:
        return math.hypot(*self.seen.vel_w) < _STILL_M_S

    def _weigh(self) -> None:
        thrusts: list[float] = []
        for _ in range(round(_PATIENCE_S / 0.1)):
            self._pause(0.1)
            thrusts = [*thrusts, self.seen.thrust] if self._still() else []
            if len(thrusts) * 0.1 >= _WEIGH_S:
                break
        else:
            raise _AbortError("The stock controller does not hold the vehicle still.", land=True)
        thrust, (low, high) = fmean(thrusts), self.plan.hover_thrust
        self._hover_thrust = thrust if math.isfinite(thrust) else None
        self._event("hover", f"{thrust:.1%} of full thrust")
        if self.plan.where and not low <= thrust <= high:
            raise _AbortError(
                f"The vehicle hovers at {thrust:.1%} of full thrust, and the policy was trained for {low:.1%} to "
                f"{high:.1%}. Correct the mass and the thrust curve in the vehicle's file (`alula identify` finds "
                "them in a flight's log), and train again.",
                land=True,
            )

    def _hand_over(self) -> None:
        if self._companion:
            # The mode stays. Only what is streamed changes, so the policy has the vehicle from its first step on.
            self._companion.start(self._hover_thrust or self.seen.thrust)
        else:
            self._order(self.autopilot.engage)
        self.by_policy, self._engaged_s = True, self.autopilot.clock()
        self._event("control", "policy")

    def _hand_back(self) -> None:
        self.by_policy, self._goal_s = False, -math.inf
        if not self._companion:
            self._order(self.autopilot.hold)
        self._event("control", "stock")
        if not self._companion and self.stage is Stage.FLY:
            self._order(self.autopilot.guide)

    def _follow(self, stretch: Stretch) -> None:
        assert self.goal
        self._lead, self.doing = Lead(stretch, self.goal), stretch.name
        self.autopilot.note("stretch", {"name": stretch.name, "end_w": stretch.end_w})
        switches = self.stage is Stage.FLY and self.plan.step is Step.SWITCH and self.plan.where
        released = False
        while not self._lead.done:
            self._tick()
            if self._lead.waited_s > _PATIENCE_S:
                raise _AbortError(f"The vehicle has made no way for {_PATIENCE_S:g} s, at {stretch.name}.")
            if switches:
                held = self.switch_held()
                released |= not held  # one that was left on is no request
                if released and held != self.by_policy:
                    (self._hand_over if held else self._hand_back)()
        self._lead, self.goal = None, Goal(stretch.end_w, self.goal.heading_rad)

    def _order(self, give: Callable[[], Request[None]]) -> None:
        """It is given only if all is well, and not repeated once that has changed."""
        self._guard()
        request = give()
        try:
            while not request.done:
                self._tick()
        finally:
            request.cancel("The flight was ended.")
        request.result()

    def _until(self, condition: Callable[[], object], failure: str, timeout_s: float) -> None:
        deadline_s = self.autopilot.clock() + timeout_s
        while not condition():
            if self.autopilot.clock() > deadline_s:
                raise _AbortError(failure)
            self._tick()

    def _pause(self, seconds: float) -> None:
        end_s = self.autopilot.clock() + seconds
        while self.autopilot.clock() < end_s:
            self._tick()

    def _tick(self) -> None:
        autopilot = self.autopilot
        autopilot.poll(_POLL_S)
        now_s = autopilot.clock()
        dt_s, self._ticked_s = now_s - self._ticked_s, now_s
        self._policy_s += dt_s * self.by_policy
        self._guard()
        self._guard_swing(dt_s)
        self._guard_stock()
        if self._companion:
            self._run_module(self._companion, now_s)
        if self.goal and now_s - self._goal_s >= self._goal_period_s - 1e-3:
            self._renew_goal(now_s, self.goal)
        if now_s - self._quality_s >= 1:
            self._quality_s, self.link = now_s, autopilot.link_quality()

    def _guard(self) -> None:
        seen, now_s = self.seen, self.autopilot.clock()
        fault = seen.module.fault if seen.module and self.plan.where is Where.ONBOARD else None
        if fault is not self._fault:
            self._fault = fault
            self._note_fault(fault, ends=self.by_policy or self.stage is Stage.HAND_OVER)
        if seen.taken_over:
            raise _AbortError(f"The pilot or a failsafe took over: {seen.taken_over}.")
        if self._stop:
            raise _AbortError(self._stop)
        if not seen.airborne and self.stage not in _NEAR_GROUND:
            raise _AbortError("The autopilot takes the vehicle to be on the ground.")
        on_rates = self._companion and self.by_policy
        if on_rates and not self.link.round_trip_s <= _ROUND_TRIP_S:
            raise _AbortError(f"The link's round trip has grown to {1e3 * self.link.round_trip_s:.0f} ms.")
        limit_s = _STALE_OFFBOARD_S if on_rates else STALE_S
        ages_s = {"position": (now_s - seen.position_s, STALE_S), "attitude": (now_s - seen.attitude_s, limit_s)}
        if self.by_policy and not self._companion:
            ages_s["report from the module"] = now_s - max(seen.module_s, self._engaged_s), STALE_S
        for name, (age_s, most_s) in ages_s.items():
            if age_s > most_s:
                raise _AbortError(f"The telemetry is stale: there was no {name} for {most_s:g} s.")

    def _guard_swing(self, dt_s: float) -> None:
        """A policy that oscillates may stay within every limit of the supervisor's."""
        if self.by_policy and self.goal and math.hypot(*self.goal.motion_w) < 0.1:
            self._swing += min(dt_s / _SWING_S, 1) * (math.hypot(*self.seen.omega_b[:2]) ** 2 - self._swing)
            if self._swing > _SWING_RAD_S**2:
                raise _AbortError("The vehicle swings under the policy. Its file, or the delay, is not as trained.")

    def _guard_stock(self) -> None:
        """With no module, there is no supervisor to do this."""
        plan, (_, x, y, _) = self.plan, self.seen.quat_wxyz
        if plan.where or not plan.fence_w or self.stage is not Stage.FLY:
            return
        if not all(low <= at <= high for low, high, at in zip(*plan.fence_w, self.seen.pos_w, strict=True)):
            raise _AbortError("The vehicle left the box that was to be kept clear.")
        if 1 - 2 * (x * x + y * y) < math.cos(_STOCK_TILT_RAD):
            raise _AbortError("The vehicle tilted too far. Check the tuning of its stock controller.")

    def _note_fault(self, fault: Reason | None, *, ends: bool) -> None:
        if not fault:
            return
        self._faults.append(fault)
        self._event("guard", fault.name.lower())
        if ends:
            raise _AbortError(f"The supervisor took the policy out: {fault.meaning}.", land=fault is Reason.BATTERY)

    def _run_module(self, companion: Companion, now_s: float) -> None:
        companion.hear(self.seen)
        shadows, goal = self.plan.step is Step.SHADOW and self.stage is Stage.FLY, self.goal
        if not (goal and (shadows or self.by_policy)):
            return
        before, age_s = companion.fault, min(now_s - self._goal_s, self._goal_period_s)
        if (companion.shadow if shadows else companion.step)(now_s, self.seen, goal, age_s):
            thrust, omega_b = companion.command
            if self.by_policy:
                self.autopilot.send_rates(thrust, omega_b)
            self.autopilot.trace(COMMAND_TRACE, (self.by_policy, thrust, *omega_b, *companion.action))
        if self.by_policy or companion.fault is not before:
            self._note_fault(companion.fault, ends=self.by_policy)

    def _renew_goal(self, now_s: float, goal: Goal) -> None:
        if self._lead:
            goal = self._lead.advance(min(now_s - self._goal_s, 2 * self._goal_period_s), self.seen.pos_w)
        self.goal, self._goal_s = goal, now_s
        if not (self._companion and self.by_policy):
            self.autopilot.send_goal(*goal)
        self.autopilot.trace(GOAL_TRACE, (self.by_policy, *goal.pos_w, goal.heading_rad, *goal.motion_w))
        if self.stage is Stage.FLY:
            self._errors_m.append(math.dist(goal.pos_w, self.seen.pos_w))
