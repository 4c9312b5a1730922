"""A module's own C, built for this host and called from Python."""

import ctypes
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from alula.control.task_graphs import TaskGraphs
from alula.errors import AlulaError
from alula.files import read_json
from alula.firmware_bridge.manifest import HEADER, SOURCE, TASK, Flight, read_manifest
from alula.toolchain import FLIGHT_C_FLAGS, host_library
from alula.vehicle import Vehicle

C_DIRECTORY = Path(__file__).with_name("c")
_MODES = ("disarmed", "policy")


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
        self.library.alula_policy_batch.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64]
        self.inputs, self.outputs = self.constant("observations"), self.constant("actions")

    def constant(self, name: str) -> int:
        return ctypes.c_uint32.in_dll(self.library, f"alula_{name}").value

    def policy(self, observation: ArrayLike) -> NDArray[np.float32]:
        """The network alone, on one observation or on any stack of them."""
        observations = np.ascontiguousarray(observation, np.float32)
        if observations.shape[-1] != self.inputs:
            raise AlulaError(f"An observation has {self.inputs} values, but this array has shape {observations.shape}.")
        actions = np.empty((*observations.shape[:-1], self.outputs), np.float32)
        self.library.alula_policy_batch(observations.ctypes.data, actions.ctypes.data, actions.size // self.outputs)
        return actions


class Module(HostBuild):
    """It starts disarmed."""

    def __init__(self, directory: Path) -> None:
        self.directory, self.manifest = directory, read_manifest(directory)
        super().__init__(directory)
        if self.manifest.flight:
            self._memory = (ctypes.c_uint32 * (self.constant("module_bytes") // 4))()
            arrays = [np.zeros(size, np.float32) for size in (13, 4, self.constant("rotors"))]
            self._state, self._setpoint, self._motors = arrays
            self._pointers = [ctypes.c_void_p(array.ctypes.data) for array in arrays]

    def require_flight(self) -> Flight:
        if not self.manifest.flight:
            raise AlulaError(f"{self.directory} is a bare network: it has no vehicle and cannot fly. Compile a run.")
        return self.manifest.flight

    @property
    def vehicle(self) -> Vehicle:
        return self.require_flight().vehicle

    def task(self) -> TaskGraphs:
        self.require_flight()
        return TaskGraphs.parse(read_json(self.directory / TASK), self.directory / TASK)

    @property
    def mode(self) -> str:
        return _MODES[self._memory[0] if self.manifest.flight else 0]

    def reset(self, *, flying: bool = True) -> None:
        """For simulation: armed, with the policy engaged, at hover thrust or else with the rotors stopped."""
        if self.manifest.flight:
            self.library.alula_arm(self._memory, int(flying))

    def disarm(self) -> None:
        if self.manifest.flight:
            self.library.alula_disarm(self._memory)

    def step(
        self,
        *,
        time_s: float,
        pos_w: ArrayLike,
        vel_w: ArrayLike,
        quat_wxyz: ArrayLike,
        omega_b: ArrayLike,
        setpoint: ArrayLike | Callable[[float], ArrayLike],
        heading_rad: float = 0.0,
    ) -> NDArray[np.float32]:
        """One tick, at 100 Hz to 1 kHz. Returns fractions of full thrust, in the order of `vehicle.rotors`."""
        self.require_flight()
        self._state[:3], self._state[3:6] = _floats("pos_w", pos_w, 3), _floats("vel_w", vel_w, 3)
        self._state[6:10], self._state[10:] = _floats("quat_wxyz", quat_wxyz, 4), _floats("omega_b", omega_b, 3)
        self._setpoint[:3] = _floats("setpoint", setpoint(time_s) if callable(setpoint) else setpoint, 3)
        self._setpoint[3] = heading_rad
        time_us = ctypes.c_uint32(round(float(time_s) * 1e6))
        self.library.alula_step(self._memory, time_us, *self._pointers)
        return self._motors.copy()

    def rotor_speeds(self, motors: ArrayLike) -> NDArray[np.float64]:
        """The speeds in rad/s at which the nominal rotors give these fractions of full thrust."""
        return np.sqrt(np.asarray(motors, np.float64)) * self.vehicle.propulsion.full_speed_rad_s


def _floats(name: str, values: ArrayLike, size: int) -> NDArray[np.generic]:
    array = np.asarray(values)
    if array.size != size:
        raise AlulaError(f"{name} must have {size} values, but it has shape {array.shape}.")
    return array.ravel()


def load_module(path: str | Path) -> Module:
    """Check a module's hashes, build its C for this host, and load it. This runs the module's code."""
    return Module(Path(path).expanduser())
