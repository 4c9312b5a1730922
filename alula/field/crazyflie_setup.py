"""What a Crazyflie's parameters say."""

from alula.field.autopilot import Check, ModuleReport, Setup
from alula.field.fence import Fence
from alula.field.setup_checks import Parameters, rule
from alula.firmware_bridge.adapters.crazyflie import MOTORS
from alula.firmware_bridge.status import Phase, Reason
from alula.logs.onboard import ENGAGED
from alula.vehicle.world import PositionSource

LEASE = "alula.leaseMs"
_KALMAN = 2
_DECKS: dict[str, PositionSource] = {"bcLoco": "gps", "bcLighthouse4": "lighthouse", "bcFlow2": "flow"}
_MOST_VARIANCE_M2 = 0.1**2


def position_source(parameters: Parameters, variance_x_m2: float, variance_z_m2: float) -> PositionSource | None:
    """The filter goes on estimating when its source is lost, and only its variance shows that.

    With no deck, its source can only be motion capture. Flow holds only the height's variance down.
    """
    fitted = [source for deck, source in _DECKS.items() if parameters.get(f"deck.{deck}")]
    source: PositionSource = fitted[0] if fitted else "mocap"
    sure = (variance_z_m2 if source == "flow" else variance_x_m2) < _MOST_VARIANCE_M2
    return source if sure and parameters.get("stabilizer.estimator") == _KALMAN else None


def module_report(parameters: Parameters, role: int, phase: int, reason: int, *, shadow: bool) -> ModuleReport:
    code_hash = "".join(f"{int(parameters.get(f'alula.hash{word}', 0)):08x}" for word in range(8))
    obstacle = None
    if LEASE not in parameters:
        obstacle = "it is too old to land by itself when the link is lost: compile and flash it again"
    elif parameters.get("stabilizer.controller") != parameters["alula.modeId"]:
        obstacle = f"stabilizer.controller is not {parameters['alula.modeId']:g}"
    fault = Reason(reason) if 0 < reason < len(Reason) else None
    known = Phase(phase) if phase < len(Phase) else Phase.DISARMED
    return ModuleReport(code_hash, obstacle, shadow and not obstacle, role == ENGAGED, known, fault)


def judge(parameters: Parameters, source: PositionSource | None) -> Setup:
    lost = "it lands" if LEASE in parameters else "none without the adapter: it would hover until its battery is empty"
    overridden = {"motorPowerSet.enable": lambda value: value == 0}
    return Setup(
        rotors=list(MOTORS),
        position_source=source,
        fence=Fence(),
        checks=[
            Check("link failsafe", True, lost, ""),
            rule(parameters, "motor override", "Restart the Crazyflie.", **overridden),
        ],
        rotors_fix="A Crazyflie's rotors are fixed: start from vehicle=crazyflie or crazyflie_brushless.",
        position_fix="It takes the Kalman estimator, with Lighthouse, a Flow deck, or motion capture that a second "
        "radio sends.",
        fence_fix="A Crazyflie has no fence but the module's.",
        on_earth=False,
    )
