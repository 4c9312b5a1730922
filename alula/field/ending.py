"""Leave a vehicle with its autopilot or its pilot, when a flight cannot go on."""

import math

from alula.field.autopilot import Autopilot, Mode, Request

STALE_S = 1.0
_INFORMED_S, _ENDING_S, _POLL_S = 0.5, 3.0, 0.02
_FAILSAFE = "so the autopilot's failsafe has the vehicle."


def end_safely(autopilot: Autopilot, *, on_rates: bool, land: bool, near_ground: bool) -> str:
    """In the autopilot's own hold, or with `land` its own landing. Returns a sentence on who has the vehicle.

    A policy can fool the land detector, so that is believed only `near_ground`: around a take-off or a landing.
    """
    seen, land = autopilot.telemetry, land or not autopilot.piloted  # a hold would last until the battery is empty
    left = f"{_FAILSAFE} {'Take over, and land.' if autopilot.piloted else 'Unless it lands, land it from cfclient.'}"
    try:
        if on_rates and math.isfinite(sum(seen.pos_w)):
            # Or it would fly on with the last rates. A goal changes no mode, so it cannot overrule a pilot.
            for _ in range(3):
                autopilot.send_goal(seen.pos_w)
        _see_it_through(autopilot, land, near_ground)
    except Exception as error:
        return f"Nothing more could be sent ({str(error).rstrip('.')}), {left}"
    if autopilot.clock() - seen.heard_s > STALE_S:
        return f"The link is silent and our stream has stopped, {left}"
    if not seen.armed:
        return "It is disarmed."
    if seen.mode is Mode.LAND:
        return "The autopilot is landing it. Disarm it once it is down."
    if not autopilot.piloted:
        return "Nothing more is sent to it."
    return f"It is in {seen.mode_name}, and nothing more is sent to it. Land it with the transmitter."


def _see_it_through(autopilot: Autopilot, land: bool, near_ground: bool) -> None:
    """It watches for the whole time, as an earlier order to arm or to take off may still be on its way."""
    seen, deadline_s = autopilot.telemetry, autopilot.clock() + _ENDING_S
    request: Request[None] | None = None
    try:
        while autopilot.clock() < deadline_s:
            autopilot.poll(_POLL_S)
            # Without news, the pilot may have taken over unseen, and any order could take the vehicle away again.
            informed = autopilot.clock() - seen.heard_s < _INFORMED_S
            if request and not informed:
                request.cancel("The link is silent.")
                request = None
            if not informed or seen.taken_over or (request and not request.done):
                continue
            land |= bool(request and request.error and seen.airborne)  # as when there is no position to hold
            if seen.armed and near_ground and not seen.airborne:
                request = autopilot.disarm()
            elif seen.armed and seen.mode is not Mode.LAND and (land or seen.mode is not Mode.HOLD):
                request = autopilot.land() if land else autopilot.hold()
    finally:
        if request:
            request.cancel("The flight was ended.")
