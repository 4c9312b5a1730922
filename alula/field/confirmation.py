"""Between a preflight and an arming: what will be flown, and the user's word."""

import sys
from collections.abc import Callable

import numpy as np

from alula.errors import AlulaError
from alula.field.autopilot import Autopilot
from alula.field.preflight import Preflight
from alula.field.procedure import Plan
from alula.field.questions import ask
from alula.terminal import console


def has_terminal() -> bool:
    return bool(sys.stdin and sys.stdin.isatty())


def require_confirmable(yes: bool) -> None:
    if not (yes or has_terminal()):
        raise AlulaError("There is no terminal to confirm arming in. To confirm it beforehand, add --yes.")


def briefing(title: str, who: str, plan: Plan) -> str:
    assert plan.fence_w
    low_w, high_w = np.subtract(plan.fence_w, (*plan.start_w[:2], plan.start_w[2] - plan.height_m))
    seconds = sum(stretch.duration_s + stretch.hold_s for stretch in plan.course)
    return (
        f"{title}: a take-off to {plan.height_m:g} m, about {seconds:.0f} s of flight, and a landing. {who}\n"
        f"Keep clear {high_w[0]:.1f} m north, {-low_w[0]:.1f} m south, {high_w[1]:.1f} m west, {-low_w[1]:.1f} m east "
        f"and {high_w[2]:.1f} m up, and room to brake."
    )


def confirmed(
    autopilot: Autopilot,
    check: Callable[[], Preflight],
    plan: Callable[[Preflight], Plan],
    brief: Callable[[Plan], str],
    *,
    yes: bool,
) -> tuple[Preflight, Plan | None]:
    """There is a plan only if the preflight has passed and the user has agreed."""
    console.print((checked := check()).text())
    if not checked.passed:
        return checked, None
    console.print(brief(plan(checked)))
    if not yes:
        ready = "hold the transmitter" if autopilot.piloted else "be ready to press Ctrl-C, which lands it"
        if ask(autopilot, f"Stand clear, and {ready}. Arm and take off?", ("fly", "no")) != "fly":
            return checked, None
        # The question may have stood for long, and the vehicle been carried about.
        if not (checked := check()).passed:
            console.print(checked.text())
            return checked, None
    return checked, plan(checked)
