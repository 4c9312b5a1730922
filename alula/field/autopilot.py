"""What the flight procedure, preflight and the propellers-off check need of an autopilot, whatever its stack.

One thread does everything. An order returns a `Request` at once, and `poll` carries it out, so setpoints can go on
streaming meanwhile. Only `poll` waits, and only `clock` tells the time, so a flight also runs in simulated time.
Frames are Alula's: the world is north-west-up from the estimator's origin, and the body is forward-left-up.
"""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Generic, Self, TypeVar

from alula.errors import CheckFailedError
from alula.field.fence import Fence
from alula.firmware_bridge.frames import AT_REST
from alula.firmware_bridge.geodesy import Place
from alula.firmware_bridge.status import Phase, Reason
from alula.vehicle import Rotor, Vehicle
from alula.vehicle.world import PositionSource

T = TypeVar("T")
Clock = Callable[[], float]  # in seconds
Point = tuple[float, float, float]
Steps = Generator[None, None, T]  # an exchange that yields wherever it has to wait
NOWHERE = (math.nan,) * 3
_POLL_S = 0.02


class RefusedError(CheckFailedError):
    """The autopilot refused an order or never answered, or the order was withdrawn."""


class Where(StrEnum):
    """The module runs."""

    ONBOARD = "onboard"
    OFFBOARD = "offboard"


class Mode(StrEnum):
    UNKNOWN = "unknown"
    PILOT = "pilot"  # any mode that follows the sticks
    TAKEOFF = "takeoff"
    HOLD = "hold"
    RETURN = "return"
    LAND = "land"
    GUIDED = "guided"  # the autopilot's own controllers follow our stream: PX4's Offboard, ArduPilot's Guided
    MODULE = "module"  # the module on board drives the motors
    OTHER = "other"  # another automatic mode


@dataclass(frozen=True)
class ModuleReport:
    """From a module on board."""

    code_hash: str  # the whole of it, or as much of its start as the autopilot tells
    obstacle: str | None = None  # why it cannot be handed the vehicle
    shadow: bool = False
    engaged: bool = False
    phase: Phase = Phase.DISARMED
    fault: Reason | None = None  # that ended the last engagement


@dataclass
class Telemetry:
    """The latest that is known. `poll` updates it in place. Each `_s` is when that arrived, by the clock."""

    heard_s: float = -math.inf
    armed: bool = False
    airborne: bool = False
    ready: bool = False  # the autopilot's own checks allow arming
    simulated: bool = False
    mode: Mode = Mode.UNKNOWN
    mode_name: str = ""  # as the stack calls it
    # The mode that the pilot or a failsafe chose while armed, or "Killed" or "Disarmed". It stays set: orders then
    # fail, and nothing is streamed.
    taken_over: str | None = None
    pos_w: Point = NOWHERE
    vel_w: Point = NOWHERE
    position_s: float = -math.inf
    position_boot_s: float = math.nan  # when the autopilot stamped it, by its own clock
    quat_wxyz: tuple[float, float, float, float] = (math.nan,) * 4
    omega_b: Point = NOWHERE
    attitude_s: float = -math.inf
    attitude_boot_s: float = math.nan
    resets: int = 0  # changes when the estimator announces a jump
    thrust: float = math.nan  # the collective now commanded, as a fraction of the vehicle file's full thrust
    battery: float = math.nan  # 0 to 1
    battery_v: float = math.nan
    has_gps_fix: bool = False
    has_pilot: bool = False  # the remote control is heard
    channels: tuple[int, ...] = ()  # of the remote control, in microseconds, from channel 1
    channels_s: float = -math.inf
    origin: Place | None = None  # of pos_w
    home_w: Point | None = None
    module: ModuleReport | None = None
    module_s: float = -math.inf
    warnings: deque[str] = field(default_factory=lambda: deque(maxlen=5))  # the autopilot's latest, in its words


@dataclass(frozen=True)
class LinkQuality:
    """Over the last few seconds."""

    attitude_hz: float
    position_hz: float
    loss: float  # the share of the autopilot's packets that did not arrive
    round_trip_s: float  # the median; NaN until one has been measured
    radio: bool  # a telemetry radio is in the path


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    found: str
    fix: str  # what to do if it has not passed


@dataclass(frozen=True)
class Setup:
    """What an autopilot's settings say."""

    rotors: list[Rotor]  # in the order of its motors, at any scale; empty if they are no multirotor that Alula knows
    position_source: PositionSource | None  # the worst that it may be using
    fence: Fence
    checks: list[Check]  # those that are this stack's own
    rotors_fix: str  # each of these says where this stack sets that
    position_fix: str
    fence_fix: str
    on_earth: bool = True  # it can know its latitude and longitude, and so can have a fence


class Request(Generic[T]):
    """An order under way. It is done once its effect shows in the telemetry, or it has failed."""

    def __init__(self, steps: Steps[T]) -> None:
        self._steps, self.done = steps, False
        self.error: RefusedError | None = None

    def advance(self) -> None:
        if self.done:
            return
        try:
            next(self._steps)
        except StopIteration as end:
            self.done, self._value = True, end.value
        except RefusedError as error:
            self.done, self.error = True, error

    def cancel(self, why: str) -> None:
        if not self.done:
            self._steps.close()
            self.done, self.error = True, RefusedError(why)

    def result(self) -> T:
        """Once done."""
        if self.error:
            raise self.error
        return self._value


class Autopilot(ABC):
    """One vehicle. Use it in a `with` block. Each order that changes the mode withdraws the one before it."""

    stack: str  # px4, ardupilot or crazyflie
    actions = 4  # how many the module on board has. Preflight sets it: PX4's adapter ignores goals sized for another.
    shadow = False  # preflight sets this too, for an adapter whose role is ours to choose
    piloted = True  # somebody with a transmitter can take over

    def __init__(self, clock: Clock) -> None:
        self.clock, self.telemetry = clock, Telemetry()
        self._requests: list[Request[Any]] = []
        self._order: Request[None] | None = None

    def _start(self, steps: Steps[T]) -> Request[T]:
        self._requests.append(request := Request(steps))
        return request

    def _advance(self) -> None:
        for request in self._requests:
            request.advance()
        self._requests = [request for request in self._requests if not request.done]

    def _give(self, steps: Steps[None]) -> Request[None]:
        """Start an order, in place of the one before it."""
        if self._order:
            self._order.cancel("A later order took this one's place.")
        self._order = self._start(steps)
        self._withdraw_if_taken_over()
        return self._order

    def _give_way(self, what: str) -> None:
        if not self.telemetry.taken_over:
            self.telemetry.taken_over = what
            self.note("taken_over", {"by": what})
        self._withdraw_if_taken_over()

    def _withdraw_if_taken_over(self) -> None:
        if self._order and (what := self.telemetry.taken_over):
            self._order.cancel(f"The pilot or a failsafe has taken over ({what}), so Alula gives no more orders.")

    @abstractmethod
    def poll(self, timeout_s: float) -> None:
        """Take in what has arrived, waiting up to the time-out if nothing has, and send what is due.

        It raises LinkError if the link is gone. Silence shows only in the telemetry's age.
        """

    def wait(self, request: Request[T]) -> T:
        """Poll until the request is done. Every request ends by itself."""
        while not request.done:
            self.poll(_POLL_S)
        return request.result()

    def wait_until(self, condition: Callable[[], object], timeout_s: float) -> bool:
        deadline_s = self.clock() + timeout_s
        while not condition():
            if self.clock() >= deadline_s:
                return False
            self.poll(_POLL_S)
        return True

    @abstractmethod
    def prepare(self, vehicle: Vehicle | None, where: Where, rate_hz: float) -> Request[None]:
        """Ask for the state at this rate, and read what thrust's scale depends on. It changes no parameter.

        With no vehicle, thrust is in the autopilot's own scale.
        """

    @abstractmethod
    def setup(self, vehicle: Vehicle, where: Where) -> Request[Setup]:
        """Read its settings, and judge them for this vehicle."""

    @abstractmethod
    def link_quality(self) -> LinkQuality: ...

    @abstractmethod
    def parameters(self, names: Iterable[str]) -> Request[dict[str, float]]:
        """Those of them that the autopilot has."""

    @abstractmethod
    def set_parameter(self, name: str, value: float) -> Request[None]:
        """Only for a change that the user has asked for."""

    @abstractmethod
    def arm(self) -> Request[None]:
        """In a mode that waits on the ground. Only after the user's explicit confirmation."""

    @abstractmethod
    def disarm(self) -> Request[None]:
        """Never forced, and refused in the air."""

    @abstractmethod
    def take_off(self, height_m: float) -> Request[None]:
        """On the stock controller, to this far above where it stands. Done once the climb is accepted."""

    @abstractmethod
    def guide(self) -> Request[None]:
        """To Mode.GUIDED. Stream `send_goal` or `send_rates` from before this call on."""

    @abstractmethod
    def engage(self) -> Request[None]:
        """To Mode.MODULE, which holds its place until `send_goal` is streamed."""

    @abstractmethod
    def hold(self) -> Request[None]: ...

    @abstractmethod
    def land(self) -> Request[None]:
        """Done once the landing has begun."""

    @abstractmethod
    def set_fence(self, low_w: Point, high_w: Point) -> Request[None]:
        """For the module on board, from its next engagement."""

    @abstractmethod
    def send_goal(
        self, pos_w: Sequence[float], heading_rad: float = math.nan, motion_w: Sequence[float] = AT_REST
    ) -> None:
        """To the module on board while it is engaged, otherwise to the stock controller. Renew it at 10 Hz or more."""

    @abstractmethod
    def send_rates(self, thrust: float, omega_b: Sequence[float]) -> None:
        """To the autopilot's rate loop. Thrust is the collective, as a fraction of the vehicle file's full thrust."""

    @abstractmethod
    def spin_motor(self, motor: int, seconds: float) -> Request[None]:
        """Slowly, while disarmed. Motors count from 0, in the stack's order. Only after explicit confirmation."""

    @abstractmethod
    def note(self, kind: str, values: dict[str, Any]) -> None:
        """Write an event of our own, as JSON, into the flight's log. It is not sent."""

    @abstractmethod
    def trace(self, name: str, values: Sequence[float]) -> None:
        """Likewise, and cheaply enough for every step: up to 58 numbers, under a name of up to 10 letters."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
