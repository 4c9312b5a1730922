"""A module's own C, built for this host and called from Python."""

import ctypes
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from alula.control.actions import MAX_RATES_RAD_S, Rates
from alula.control.limits import Limits
from alula.control.path import PATH_TIMES_S
from alula.control.task_graphs import TaskGraphs
from alula.errors import AlulaError, CheckFailedError, suggest
from alula.files import read_json
from alula.firmware_bridge.manifest import HEADER, SOURCE, TASK, Flight, read_manifest
from alula.firmware_bridge.status import Phase, Reason, Refusal
from alula.firmware_bridge.structs import (
    CURVE_STATES,
    FIGURE,
    MAX_WAYPOINTS,
    SETPOINT,
    SHAPES,
    STATE,
    module_struct,
    pointer,
)
from alula.toolchain import FLIGHT_C_FLAGS, host_library
from alula.vehicle import Vehicle

C_DIRECTORY = Path(__file__).with_name("c")
_QUARTIC_BEFORE = np.array([-10.0, 10.0, -5.0, 1.0])  # from evenly spaced values after a zero, the one before it
_REQUESTS = [reason.name.lower() for reason in Reason if Reason.USE_POLICY <= reason <= Reason.UNLATCH]


class HostBuild:
    """Built from the C in `directory`; a binary that came with a module is never loaded."""

    def __init__(self, directory: Path) -> None:
        sources = {
            path.name: path.read_bytes() for path in (directory / HEADER, directory / SOURCE, C_DIRECTORY / "host.c")
        }

        def write_sources(scratch: Path) -> list[str | Path]:
            for name, content in sources.items():
                (scratch / name).write_bytes(content)
            return [*FLIGHT_C_FLAGS, "-mcpu=baseline", SOURCE, "host.c"]

        self.library = host_library([*FLIGHT_C_FLAGS, *sources.values()], write_sources)
        self.library.alula_policy_batch.argtypes = [*[ctypes.c_void_p] * 3, ctypes.c_int64]
        self.inputs, self.outputs, self.memory_size = map(self.constant, ("observations", "actions", "policy_memory"))
        self._memory: NDArray[np.float32] | None = None

    def constant(self, name: str) -> int:
        return ctypes.c_uint32.in_dll(self.library, f"alula_{name}").value

    def policy(self, observation: ArrayLike, memory: NDArray[np.float32] | None = None) -> NDArray[np.float32]:
        """The network alone, on one observation or on any stack of them.

        A recurrent one takes one step, and keeps a state for each row until `forget`. It uses and updates `memory`
        instead, if that is given: `memory_size` floats for each row.
        """
        observations = np.ascontiguousarray(observation, np.float32)
        if observations.shape[-1] != self.inputs:
            raise AlulaError(f"An observation has {self.inputs} values, but this array has shape {observations.shape}.")
        actions = np.empty((*observations.shape[:-1], self.outputs), np.float32)
        rows = actions.size // self.outputs
        if memory is None:
            memory = self._own_memory(rows)
        elif not (
            isinstance(memory, np.ndarray)
            and memory.dtype == np.float32
            and memory.shape == (*observations.shape[:-1], self.memory_size)
            and memory.flags.carray
        ):
            shape = [*observations.shape[:-1], self.memory_size]
            raise AlulaError(f"memory is updated in place, so it must be a contiguous float32 array of shape {shape}.")
        self.library.alula_policy_batch(observations.ctypes.data, actions.ctypes.data, memory.ctypes.data, rows)
        return actions

    def _own_memory(self, rows: int) -> NDArray[np.float32]:
        if self._memory is None:
            self._memory = np.zeros((rows, self.memory_size), np.float32)
        if self.memory_size and len(self._memory) != rows:
            raise AlulaError(
                f"This recurrent policy holds the state of {len(self._memory)} rows, and was given {rows}. "
                "Call reset() before a batch of another size."
            )
        return self._memory

    def forget(self, rows: ArrayLike | None = None) -> None:
        """Zero the state that `policy` keeps: all of it, or that of these rows, as a mask or as indices."""
        if rows is None:
            self._memory = None
        elif self.memory_size and self._memory is not None:
            self._memory[np.asarray(rows).ravel()] = 0.0


class Module(HostBuild):
    """It starts disarmed."""

    def __init__(self, directory: Path) -> None:
        self.directory, self.manifest = directory, read_manifest(directory)
        super().__init__(directory)
        rotors, size_bytes = map(self.constant, ("rotors", "module_bytes")) if self.manifest.flight else (0, 0)
        self.struct = module_struct(self.inputs, self.outputs, rotors, size_bytes, self.manifest.flight)
        self.c = np.zeros((), self.struct)  # the alula_module itself
        self._state, self._setpoint, self._motors = np.zeros((), STATE), np.zeros((), SETPOINT), np.zeros(rotors, "f4")
        self._self, *self._pointers = map(pointer, (self.c, self._state, self._setpoint, self._motors))
        self._motion, self._first_time_s = self._state["motion"], math.inf

    def require_flight(self) -> Flight:
        if not self.manifest.flight:
            raise AlulaError(f"{self.directory} is a bare network: it has no vehicle and cannot fly. Compile a run.")
        return self.manifest.flight

    @property
    def vehicle(self) -> Vehicle:
        return self.require_flight().vehicle

    def task(self) -> TaskGraphs:
        if TASK not in self.manifest.files:  # a submersible's bare network has one too, to be scored by
            self.require_flight()
        return TaskGraphs.parse(read_json(self.directory / TASK), self.directory / TASK)

    @property
    def supervised(self) -> bool:
        return bool(self.manifest.flight and self.manifest.flight.limits)

    def require_supervisor(self) -> Limits:
        limits = self.require_flight().limits
        if not limits:
            raise AlulaError(f"{self.directory} has format version 1, with no supervisor. Compile its run again.")
        return limits

    @property
    def phase(self) -> Phase:
        return Phase(int(self.c["mode"]))

    @property
    def reason(self) -> Reason:
        """What led to the phase. After a fault it stays that fault, until something is asked."""
        return Reason(int(self.c["reason"])) if self.supervised else Reason.NONE

    @property
    def mode(self) -> str:
        """Who drives the motors: "policy", "fallback", or nobody, which is "disarmed"."""
        return "policy" if self.phase is Phase.POLICY else "fallback" if self.phase.is_flying else "disarmed"

    @property
    def action_bias(self) -> NDArray[np.float32]:
        """For tests: what is written here is added to the policy's action."""
        return self.c["action_bias"]

    def require_rates(self) -> None:
        """Only a policy that gives thrust and body rates can fly through an autopilot's own rate loop."""
        self.require_supervisor()
        if (actions := self.require_flight().actions) != Rates.names:
            raise AlulaError(
                f"This needs a policy that gives thrust and body rates, and {self.directory} gives "
                f"{', '.join(actions)}. Train one with actions=rates."
            )

    @property
    def rate_command(self) -> tuple[float, NDArray[np.float64]]:
        """What the last step asked of the rate loop, whichever controller flew: the thrust as a fraction of all the
        rotors' full thrust, and the body rates in rad/s. They are zero unless it flies."""
        self.require_supervisor()
        if not self.phase.is_flying:
            return 0.0, np.zeros(3)
        action = np.frombuffer(self.c.tobytes(), np.float32, 4, self.constant("rates_at")).astype(float)
        vehicle, propulsion = self.vehicle, self.vehicle.propulsion
        thrust = (1 + action[0]) * vehicle.weight_n / (len(vehicle.rotors) * propulsion.full_thrust_n)
        return min(max(float(thrust), propulsion.idle), 1.0), action[1:] * MAX_RATES_RAD_S

    def power_on(self) -> None:
        """Forget everything, a latch and the fence too."""
        self.forget()
        ctypes.memset(self._self, 0, self.c.nbytes)

    def reset(self, *, flying: bool = True) -> None:
        """For simulation: armed, with no fence, and the policy flying from hover thrust or ready to take off."""
        self.power_on()
        if self.manifest.flight and not self.arm(flying=flying):
            raise CheckFailedError(f"{self.directory} refuses to arm: {self.reason.meaning}.")

    def arm(self, *, flying: bool = False) -> bool:
        """Returns whether it is now armed. On the ground, the motors start once the setpoint asks for a take-off."""
        self.require_flight()
        self._first_time_s = math.inf
        self.library.alula_host_arm(self._self, int(flying))
        return self.phase not in (Phase.DISARMED, Phase.LATCHED)

    def disarm(self) -> None:
        if self.manifest.flight:
            self.library.alula_disarm(self._self)

    def request(self, request: Reason | str) -> bool:
        """Ask for "use_policy", "use_fallback", "land_now", "kill" or "unlatch". Returns whether it was granted."""
        self.require_supervisor()
        name = request.name.lower() if isinstance(request, Reason) else request
        if name not in _REQUESTS:
            raise AlulaError(f"There is no request '{name}'. {suggest(name, _REQUESTS)}")
        return bool(self.library.alula_request(self._self, Reason[name.upper()]))

    def set_fence(self, low_w: ArrayLike, high_w: ArrayLike) -> None:
        """A box, by two opposite corners. A bound may be infinite."""
        self.require_supervisor()
        low, high = _floats("low_w", low_w, 3).astype("f4"), _floats("high_w", high_w, 3).astype("f4")
        if not self.library.alula_set_fence(self._self, pointer(low), pointer(high)):
            raise AlulaError(f"Each low bound of a fence must be below its high bound: {low} and {high} are not.")

    def follow(self, motors: ArrayLike) -> None:
        """The next step starts from these commands, which another controller gave."""
        self.require_supervisor()
        commands = _floats("motors", motors, len(self._motors)).astype("f4")
        self.library.alula_follow(self._self, pointer(commands))

    @property
    def goal_w(self) -> NDArray[np.float32]:
        """Where a tracking or racing module steers to."""
        return self._field("goal_w", "tracks or races").copy()

    @property
    def refusal(self) -> Refusal:
        """Why the last curve or race was not started."""
        return Refusal(int(self._field("refusal", "tracks or races")))

    @property
    def gates_passed(self) -> int:
        return int(self._field("gates_passed", "races"))

    @property
    def curve(self) -> str:
        """How far the module's own curve is: "none", "flying", or "ended" while it waits at the end."""
        return CURVE_STATES[int(self._field("curve", "tracks"))]

    def _field(self, name: str, kind: str) -> NDArray[Any]:
        if name not in (self.struct.names or ()):
            raise AlulaError(f"This needs a module that {kind}, and {self.directory} was trained for another task.")
        return self.c[name]

    def fly_figure(
        self,
        shape: str,
        *,
        centre_w: ArrayLike,
        radius_m: float,
        period_s: float,
        laps: int = 1,
        across_m: float | None = None,
        direction_rad: float = 0.0,
    ) -> None:
        """From a hover, fly to the start of a "circle" or a "figure_eight", go round, and stop there again.

        The start is `radius_m` from the centre in `direction_rad`. The figure reaches `across_m` to each side: by
        default the radius, or half of it for a figure-eight. A negative one goes round clockwise.
        """
        self._field("curve", "tracks")
        if shape not in SHAPES:
            raise AlulaError(f"There is no figure '{shape}'. {suggest(shape, list(SHAPES))}")
        if not (0 < laps < 2**32 and laps == int(laps)):
            raise AlulaError(f"laps must be a whole number from 1 to a million, not {laps}.")
        radii_m = radius_m, radius_m / (1 + SHAPES.index(shape)) if across_m is None else across_m
        values = SHAPES.index(shape), _floats("centre_w", centre_w, 3), radii_m, direction_rad, period_s, laps
        figure = np.array(values, FIGURE)
        self._require_started(shape, self.library.alula_fly_figure(self._self, pointer(figure)))

    def fly_spline(self, waypoints_w: ArrayLike, *, speed_m_s: float = 1.0) -> None:
        """From a hover, fly through the waypoints and stop at the last. Tight turns make it slower."""
        self._field("curve", "tracks")
        points_w = np.ascontiguousarray(waypoints_w, np.float32)
        if points_w.shape[1:] != (3,) or not 0 < len(points_w) <= MAX_WAYPOINTS:
            raise AlulaError(f"waypoints_w must have 1 to {MAX_WAYPOINTS} rows of 3, not the shape {points_w.shape}.")
        arguments = pointer(points_w), len(points_w), ctypes.c_float(speed_m_s)
        self._require_started("spline", self.library.alula_fly_spline(self._self, *arguments))

    def _require_started(self, what: str, started: int) -> None:
        if not started:
            raise AlulaError(f"The {what} was refused: {self.refusal.meaning}.")

    def leave_curve(self) -> None:
        """Follow the setpoint again."""
        self._field("curve", "tracks")
        self.library.alula_leave_curve(self._self)

    def step(
        self,
        *,
        time_s: float,
        pos_w: ArrayLike,
        vel_w: ArrayLike,
        quat_wxyz: ArrayLike,
        omega_b: ArrayLike,
        setpoint: ArrayLike | Callable[[float], ArrayLike] | None = None,
        heading_rad: float = 0.0,
        setpoint_vel_w: ArrayLike = (0.0, 0.0, 0.0),
        setpoint_accel_w: ArrayLike = (0.0, 0.0, 0.0),
        setpoint_age_s: float = 0.0,
        state_ages_s: tuple[float, float, float] = (0.0, 0.0, 0.0),
        resets: int = 0,
        battery_spent: float = 0.0,
    ) -> NDArray[np.float32]:
        """One tick, at 100 Hz to 1 kHz. Returns fractions of full thrust, in the order of `vehicle.rotors`.

        A curve or a race needs no setpoint. `state_ages_s` are those of the position, the attitude and the gyro.
        """
        follows_path = self.require_flight().follows_path
        if not math.isfinite(time_s):
            raise AlulaError(f"time_s must be finite, not {time_s}.")
        motion = self._motion
        motion[:3], motion[3:6] = _floats("pos_w", pos_w, 3), _floats("vel_w", vel_w, 3)
        motion[6:10], motion[10:] = _floats("quat_wxyz", quat_wxyz, 4), _floats("omega_b", omega_b, 3)
        self._state[()] = motion, [*map(_age_us, state_ages_s)], resets % 2**32, battery_spent
        given = setpoint(time_s) if callable(setpoint) else setpoint
        goal_w = _floats("setpoint", (math.nan,) * 3 if given is None else given, 3)
        moves = _floats("setpoint_vel_w", setpoint_vel_w, 3), _floats("setpoint_accel_w", setpoint_accel_w, 3)
        self._setpoint[()] = goal_w, heading_rad, _age_us(setpoint_age_s), *moves, 0.0
        if follows_path and callable(setpoint):
            self._look_around(setpoint, time_s, goal_w.astype(float))
        self.library.alula_step(self._self, ctypes.c_uint32(round(float(time_s) * 1e6)), *self._pointers)
        return self._motors.copy()

    def _look_around(self, position_w: Callable[[float], ArrayLike], time_s: float, now_w: NDArray[np.float64]) -> None:
        """The function need not be defined before the first step, so until then the past follows from the future."""
        self._first_time_s = min(self._first_time_s, time_s)
        before_s, *after_s = (time_s + ahead_s for ahead_s in PATH_TIMES_S)
        after_w = np.array([_floats("setpoint", position_w(at_s), 3) - now_w for at_s in after_s])
        known = before_s >= self._first_time_s
        before_w = _floats("setpoint", position_w(before_s), 3) - now_w if known else _QUARTIC_BEFORE @ after_w
        self._setpoint["around_w"] = before_w, *after_w
        self._setpoint["vel_w"] = self._setpoint["accel_w"] = 0.0  # the function has said it all

    def rotor_speeds(self, motors: ArrayLike) -> NDArray[np.float64]:
        """The speeds in rad/s at which the nominal rotors give these fractions of full thrust."""
        return np.sqrt(np.asarray(motors, np.float64)) * self.vehicle.propulsion.full_speed_rad_s


def _age_us(age_s: float) -> int:
    """NaN counts as very old."""
    return round(1e6 * max(age_s, 0.0)) if age_s < 4000 else 2**32 - 1


def _floats(name: str, values: ArrayLike, size: int) -> NDArray[Any]:
    array = np.asarray(values)
    if array.size != size:
        raise AlulaError(f"{name} must have {size} values, but it has shape {array.shape}.")
    return array.ravel()


def load_module(path: str | Path) -> Module:
    """Check a module's hashes, build its C for this host, and load it. This runs the module's code."""
    return Module(Path(path).expanduser())
