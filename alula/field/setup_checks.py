"""What the checks of PX4's and ArduPilot's parameters share."""

from collections.abc import Callable, Mapping

from alula.field.autopilot import Check, Where
from alula.field.thrust import ThrustScale
from alula.vehicle import Rotor
from alula.vehicle.importers.autopilots import layout

Parameters = Mapping[str, float]

THRUST_CURVE = "thrust curve"
LONGEST_TIMEOUT_S = 0.3 + 1e-6  # as a float32 has it
_FACTOR_TOLERANCE = 0.2  # at a quarter of full thrust, that changes the rate loop's gain by about a tenth


def shown(parameters: Parameters, *names: str) -> str:
    return ", ".join(f"{name} is {parameters[name]:g}" if name in parameters else f"no {name}" for name in names)


def rule(parameters: Parameters, name: str, fix: str, **tests: Callable[[float], object]) -> Check:
    """It passes if every parameter named is there, and passes its test."""
    passed = all(key in parameters and test(parameters[key]) for key, test in tests.items())
    return Check(name, passed, shown(parameters, *tests), fix)


def rotors_of(parameters: Parameters) -> list[Rotor]:
    """Empty unless every rotor has a place and a spin."""
    found = layout(parameters) or []
    if not all(spin and any(pos_b) for pos_b, spin in found):
        return []
    return [Rotor.model_validate({"pos_b": pos_b, "spin": spin}) for pos_b, spin in found]


def linearisation(scale: ThrustScale | None, where: Where, name: str, hover: str, weight: float) -> Check:
    """`weight` is the fraction of full thrust that holds the vehicle up."""
    if not scale:
        return Check(THRUST_CURVE, False, f"{name} or the motors' range makes no sense", f"Set {name} to about 0.7.")
    if where is Where.ONBOARD:
        return Check(THRUST_CURVE, True, f"{name} is {scale.factor:.2f}, which the adapter cancels", "")
    right = ThrustScale(scale.propulsion, scale.true_factor, scale.lowest, scale.highest)
    return Check(
        THRUST_CURVE,
        abs(scale.factor - right.factor) <= _FACTOR_TOLERANCE,
        f"{name} is {scale.factor:.2f}, and the vehicle's curve gives {right.factor:.2f}",
        f"Set {name} to {right.factor:.2f} and {hover} to {right.command(weight):.2f}, and check the rate loop's "
        "tuning in a manual flight. If the vehicle file's curve is the wrong one, measure it with `alula identify`.",
    )
