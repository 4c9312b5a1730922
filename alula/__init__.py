"""Alula: from a multirotor's description to a learned controller on its flight controller."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from alula.errors import AlulaError
    from alula.firmware_bridge.module import load_module
    from alula.sim.env import make_env
    from alula.vehicle import load_vehicle

__version__ = "0.1.0"
__all__ = ["AlulaError", "load_module", "load_vehicle", "make_env"]

# Imported on first use: a companion computer loads modules with no torch, Genesis or TVM installed.
_HOMES = {
    "AlulaError": "alula.errors",
    "load_module": "alula.firmware_bridge.module",
    "load_vehicle": "alula.vehicle",
    "make_env": "alula.sim.env",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'alula' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)
