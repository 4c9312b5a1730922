from alula.vehicle.description import GRAVITY_M_S2, Propulsion, Rotor, Vehicle
from alula.vehicle.library import builtin_names, load_vehicle, vehicle_yaml
from alula.vehicle.world import World

__all__ = ["GRAVITY_M_S2", "Propulsion", "Rotor", "Vehicle", "World", "builtin_names", "load_vehicle", "vehicle_yaml"]
