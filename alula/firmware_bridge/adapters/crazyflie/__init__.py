"""The module as an out-of-tree controller for Bitcraze's firmware."""

import shutil
from pathlib import Path

from alula.control.task_graphs import TaskGraphs
from alula.errors import AlulaError
from alula.firmware_bridge.adapters.crazyflie.log import write_logging
from alula.firmware_bridge.adapters.rotors import match_rotors
from alula.firmware_bridge.manifest import OBJECT
from alula.vehicle import Vehicle
from alula.vehicle.description import Rotor

SOURCES = "src"

MOTORS = (  # M1 to M4
    Rotor(pos_b=(1, -1, 0), spin="ccw"),
    Rotor(pos_b=(-1, -1, 0), spin="cw"),
    Rotor(pos_b=(-1, 1, 0), spin="ccw"),
    Rotor(pos_b=(1, 1, 0), spin="cw"),
)
# Within 25% of some Crazyflie's THRUST_MAX. The firmware's build checks against the one that it is for.
_LEAST_THRUST_N, _MOST_THRUST_N = 0.09, 0.31

# A fifth of the stabiliser's millisecond at 168 MHz. The radio and the estimator run only in what it leaves.
MAX_STEP_CYCLES = 33_600
# Of the stabiliser's 1,800 bytes. The rest is for its own frames, the adapter's, and a saved context.
MAX_STACK_BYTES = 1_100


def rotor_order(vehicle: Vehicle) -> list[int]:
    order, thrust_n = match_rotors(vehicle, MOTORS, "a Crazyflie"), vehicle.propulsion.full_thrust_n
    if not _LEAST_THRUST_N < thrust_n < _MOST_THRUST_N:
        raise AlulaError(
            f"Vehicle '{vehicle.name}' does not fit a Crazyflie, whose motors give {_LEAST_THRUST_N} to "
            f"{_MOST_THRUST_N} N each: the vehicle's give {thrust_n:.3g} N. Train with vehicle=crazyflie, "
            "vehicle=crazyflie_brushless, or a file that starts from one of them."
        )
    return order


def write(directory: Path, module: Path, task: TaskGraphs) -> None:
    sources = directory / SOURCES
    shutil.copytree(Path(__file__).with_name("c"), sources, ignore=shutil.ignore_patterns("*.in"), dirs_exist_ok=True)
    shutil.copyfile(module / OBJECT, sources / f"{OBJECT}_shipped")  # Kbuild's name for an object that comes built
    write_logging(directory, sources, task, rotor_order(task.vehicle))
