from alula.vehicle.description import GRAVITY_M_S2, Propulsion, Rotor, Vehicle
from alula.vehicle.draft import Draft, blank_draft, completed, missing, vehicle_from
from alula.vehicle.library import (
    Craft,
    builtin_names,
    load_craft,
    load_draft,
    load_vehicle,
    require_new,
    vehicle_yaml,
    write_vehicle,
)
from alula.vehicle.submersible import Submersible
from alula.vehicle.world import World

__all__ = [
    "GRAVITY_M_S2",
    "Craft",
    "Draft",
    "Propulsion",
    "Rotor",
    "Submersible",
    "Vehicle",
    "World",
    "blank_draft",
    "builtin_names",
    "completed",
    "load_craft",
    "load_draft",
    "load_vehicle",
    "missing",
    "require_new",
    "vehicle_from",
    "vehicle_yaml",
    "write_vehicle",
]
