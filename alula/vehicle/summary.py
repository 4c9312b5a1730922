"""What `alula vehicle show` says about a vehicle, complete or not."""

from typing import Any

import numpy as np

from alula.errors import AlulaError
from alula.vehicle.description import Vehicle
from alula.vehicle.draft import NEEDED, Draft, completed, missing, vehicle_from
from alula.vehicle.plausibility import hover_commands, impossibilities, oddities, places, unit_doubts
from alula.vehicle.submersible import Submersible

_AXES = ("roll", "pitch", "yaw")
_GRADES = {"impossible": "IMPOSSIBLE", "unresolved": "UNRESOLVED", "doubts": "DOUBTFUL", "unusual": "UNUSUAL"}
_ROWS, _COLUMNS = 5, 14  # of the drawing, each way from the centre


def authority_rad_s2(vehicle: Vehicle) -> dict[str, float]:
    """The angular acceleration that the mixer can give either way about each axis, while it holds hover thrust."""
    room = np.minimum(1 - vehicle.hover_motors, vehicle.hover_motors - vehicle.propulsion.idle)
    torques_n_m = 1 / (np.abs(vehicle.allocation[:, 1:]) / room[:, None]).max(axis=0)
    return dict(zip(_AXES, (torques_n_m / vehicle.inertia_kg_m2).tolist(), strict=True))


def drawing(draft: Draft) -> list[str]:
    """From above, nose up."""
    if (at := places(draft)) is None or not at.any():
        return []
    grid = [[" "] * (2 * _COLUMNS + 9) for _ in range(2 * _ROWS + 1 + len(at))]
    cells = np.rint((_ROWS, _COLUMNS + 4) - at / np.abs(at).max() * (_ROWS, _COLUMNS)).astype(int)
    for cell in cells:
        for row, column in np.rint(np.linspace((_ROWS, _COLUMNS + 4), cell, _ROWS + 1)[1:-1]).astype(int):
            grid[row][column] = "."
    grid[_ROWS][_COLUMNS + 4] = "+"
    for number, (rotor, (row, column)) in enumerate(zip(draft["rotors"], cells, strict=True), start=1):
        label = f" {number} {rotor['spin'] or '?'} "
        start = column - len(label) // 2
        while set(grid[row][start : start + len(label)]) - set(" .+"):  # a coaxial rotor goes below
            row += 1
        grid[row][start : start + len(label)] = label
    rows = "\n".join("".join(row).rstrip() for row in grid).strip("\n").split("\n")
    return ["", f"{'^ forward':>{_COLUMNS + 13}}, seen from above", *rows, ""]


def survey(draft: Draft) -> dict[str, Any]:
    """The file's values, and what follows from them. What cannot be known yet is None."""
    draft = completed(draft)
    lacking, impossible, commands, authority = missing(draft), impossibilities(draft), hover_commands(draft), None
    unresolved, values = draft.get("unresolved", []), draft
    if not lacking:
        try:
            vehicle = vehicle_from(draft | {"unresolved": []}, "The vehicle")
            values, authority = draft | vehicle.model_dump(mode="json"), authority_rad_s2(vehicle)
        except AlulaError as error:
            impossible = impossible or [str(error)]
    return values | {
        "rotors": values["rotors"] or [],
        "thrust_to_weight": None if commands is None else 1 / float(commands.max()),
        "hover_command": None if commands is None else float(commands.mean()),
        "authority_rad_s2": authority,
        "missing": lacking,
        "impossible": impossible,
        "unresolved": unresolved,
        "doubts": unit_doubts(draft),
        "unusual": oddities(draft),
    }


def _said(value: float | None, form: str) -> str:
    return "unknown" if value is None else form.format(value)


def summary(found: dict[str, Any]) -> str:
    """A survey in words."""
    authority = ", ".join(f"{axis} {value:.3g}" for axis, value in (found["authority_rad_s2"] or {}).items())
    lines = [
        f"{found['name']}: {found['description']}".rstrip(": "),
        f"mass {_said(found['mass_kg'], '{:g} kg')}, thrust-to-weight {_said(found['thrust_to_weight'], '{:.2f}')}, "
        f"hover command {_said(found['hover_command'], '{:.2f}')}",
        f"control authority at hover: {f'{authority} rad/s²' if authority else 'unknown'}",
        *drawing(found),
        *(
            f"rotor {n}: {rotor['spin'] or '?':>3} at "
            + (f"{rotor['pos_b']} m" if rotor["pos_b"] else "an unknown distance")
            for n, rotor in enumerate(found["rotors"], start=1)
        ),
        *(f"{grade}: {finding}" for key, grade in _GRADES.items() for finding in found[key]),
        *(f"MISSING {key}: {NEEDED[key]}" for key in found["missing"]),
        *(f"estimated {key}: {reason}" for key, reason in found["estimates"].items()),
        *(f"source: {source}" for source in found["sources"]),
    ]
    return "\n".join(line.rstrip() for line in "\n  ".join(lines).split("\n"))


def submersible_summary(craft: Submersible) -> str:
    force_n, torque_n_m = (", ".join(f"{x:.3g}" for x in part) for part in np.split(craft.full_wrench, 2))
    lines = [
        f"{craft.name}: {craft.description}".rstrip(": "),
        f"hull {craft.mass_kg:g} kg, displacing {craft.dynamics.volume_m3 * craft.dynamics.water_kg_m3:g} kg",
        f"{len(craft.thrusters)} thrusters: at most {force_n} N along x, y and z, or {torque_n_m} N m about them",
        f"arm {sum(link.mass_kg for link in craft.arm):.3g} kg, with {len(craft.arm)} joints",
        *(f"estimated {key}: {reason}" for key, reason in craft.estimates.items()),
        *(f"source: {source}" for source in craft.sources),
    ]
    return "\n  ".join(lines)
