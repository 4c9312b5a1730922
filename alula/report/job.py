"""`alula report`, from a log to its words, its values and its page."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from alula.errors import AlulaError
from alula.field.autopilot import Where
from alula.field.preflight import flown_module
from alula.files import read_json, write
from alula.firmware_bridge.manifest import TASK
from alula.firmware_bridge.px4_client import printable
from alula.logs import FlightLog, read_log
from alula.report import story
from alula.report.differences import Comparison, Differences, differences
from alula.report.replay import STRETCH_S, Replay, replay
from alula.vehicle import Vehicle, World, load_vehicle

_MOST_MOMENTS = 40  # in the terminal
_TOO_CALM = "That takes sharper or wider motion, as in `alula excite`."


@dataclass(frozen=True)
class Report:
    """A text in place of a part says why that is missing."""

    log: FlightLog
    vehicle: Vehicle | None
    found: Differences | str
    replayed: Replay | str

    @property
    def headline(self) -> str:
        flight = story.noted(self.log, "flight")
        parts = [self.vehicle and self.vehicle.name, self.log.format, flight.get("mode"), flight.get("step")]
        rehearsal = ["A rehearsal: the vehicle was simulated."] * bool(flight.get("rehearsal"))
        about = ", ".join(str(part) for part in parts if part)
        return printable(" ".join([f"{about}.", *rehearsal, story.ending(self.log)[1]]))

    @property
    def named(self) -> list[Comparison]:
        return [] if isinstance(self.found, str) else [each for each in self.found.comparisons if each.differs]

    def sections(self) -> dict[str, list[str]]:
        """Sentences under each heading."""
        log = self.log
        tracking = [
            f"The {'policy' if who == 'policy' else 'stock controller'} flew {t.seconds:.1f} s, {t.mean_error_m:.3f} m "
            f"from its goal on average, and {t.worst_error_m:.3f} m at worst, at {t.worst_at_s:.1f} s."
            for who, t in story.tracking(log).items()
        ]
        return {
            "Tracking": tracking or ["The log has no goals."],
            "Motors": self._motors(),
            "Link": self._link(),
            "Against its model": self._model(),
            "Replay": self._replay(),
        }

    def _motors(self) -> list[str]:
        if not (motors := story.motors(self.log)):
            return ["The log does not show them running."]
        mean, most = (", ".join(f"{value:.2f}" for value in each) for each in (motors.mean, motors.most))
        lines = [f"Mean {motors.unit}: {mean}. Most: {most}."]
        lines.append(f"One was at its top for {motors.saturated_share:.1%} of the time.")
        if (volts := self.log.voltage_v) is not None:
            lines.append(
                f"The battery began at {volts.values[0, 0]:.2f} V, and its least was {volts.values.min():.2f}."
            )
        return lines

    def _link(self) -> list[str]:
        if not (link := story.link(self.log)):
            return ["The log does not show one."]
        lines = [f"The state came at {link.state_hz:.0f} Hz, with gaps of up to {link.longest_gap_s:.2f} s."]
        if link.worst_loss is not None and link.round_trip_s is not None and link.worst_round_trip_s is not None:
            lines.append(
                f"Up to {link.worst_loss:.0%} was lost. The round trip was {1e3 * link.round_trip_s:.0f} ms, "
                f"and {1e3 * link.worst_round_trip_s:.0f} at worst."
            )
        return lines

    def _model(self) -> list[str]:
        if isinstance(self.found, str):
            return [f"Not compared. {self.found}"]
        lines = [each.text + " Training does not cover that." * each.beyond_training for each in self.named]
        if alike := [each.name.partition(",")[0] for each in self.found.comparisons if not each.differs]:
            lines.append(f"No clear difference in: {', '.join(dict.fromkeys(alike))}.")
        names = defaultdict(list)
        for name, reason in self.found.unseen.items():
            names[_TOO_CALM if reason.startswith("Too little excitation") else reason].append(name)
        return lines + [f"Not shown: {', '.join(each)}. {reason}" for reason, each in names.items()]

    def _replay(self) -> list[str]:
        if isinstance(replayed := self.replayed, str):
            return [f"Not replayed. {replayed}"]
        filed, balanced = (np.median(each, axis=0) for each in (replayed.as_filed, replayed.as_balanced))
        return [
            f"Over {len(replayed.time_s)} stretches of {STRETCH_S:g} s, the simulator's median miss was {filed[0]:.3f} "
            f"m/s and {filed[1]:.2f} rad/s. Balanced as flown, it was {balanced[0]:.3f} and {balanced[1]:.2f}.",
            *(
                f"From {start_s:.1f} to {end_s:.1f} s it {text}: a gust, a touch, or something that the model lacks."
                for start_s, end_s, text in replayed.surprises[:_MOST_MOMENTS]
            ),
        ]

    def text(self) -> str:
        moments = [f"{m.time_s:7.1f} s  {m.kind}: {m.text}" for m in story.timeline(self.log)]
        if (more := len(moments) - _MOST_MOMENTS) > 0:
            moments[_MOST_MOMENTS // 2 : -_MOST_MOMENTS // 2] = [f"... and {more} more, which the page has"]
        sections = self.sections() | {"Events": moments or ["None."]}
        parts = ["\n  ".join([title, *lines]) for title, lines in sections.items()]
        return "\n".join([self.headline, *self.log.notes, *parts])

    def values(self) -> dict[str, Any]:
        log, found, replayed = self.log, self.found, self.replayed
        motors, link, (completed, ending) = story.motors(log), story.link(log), story.ending(log)
        model: dict[str, Any] = {"reason": found}
        if isinstance(found, Differences):
            model = {"comparisons": {each.name: asdict(each) for each in found.comparisons}, "unseen": found.unseen}
        again: dict[str, Any] = {"reason": replayed}
        if isinstance(replayed, Replay):
            again = {
                name: dict(zip(("miss_m_s", "miss_rad_s"), np.median(misses, axis=0).tolist(), strict=True))
                for name, misses in (("as_filed", replayed.as_filed), ("as_balanced", replayed.as_balanced))
            }
            again["surprises"] = [dict(zip(("start_s", "end_s", "text"), s, strict=True)) for s in replayed.surprises]
        return {
            "format": log.format,
            "vehicle": self.vehicle and self.vehicle.name,
            "completed": completed,
            "ending": ending,
            "tracking": {who: asdict(each) for who, each in story.tracking(log).items()},
            "motors": motors and asdict(motors),
            "link": link and asdict(link),
            "events": [asdict(moment) for moment in story.timeline(log)],
            "differences": [each.name for each in self.named],
            "model": model,
            "replay": again,
            "notes": list(log.notes),
        }


def _model_of(log: FlightLog, named: str | None) -> tuple[Vehicle, World] | None:
    if named and (path := Path(named).expanduser()).is_dir():
        return flown_module(path, Where.ONBOARD)[1].vehicle, World.parse(read_json(path / TASK)["world"], path / TASK)
    flight = story.noted(log, "flight")
    if not named and "vehicle" not in flight:
        return None
    vehicle = load_vehicle(named) if named else Vehicle.parse(flight["vehicle"], f"The vehicle in {log.path}")
    if named or "world" not in flight:
        return vehicle, vehicle.default_world
    return vehicle, World.parse(flight["world"], f"The world in {log.path}")


def study(log: FlightLog, vehicle: str | None = None, *, simulate: bool = True) -> Report:
    if not (model := _model_of(log, vehicle)):
        why = "The log does not say what flew. Name its module or its vehicle with --vehicle."
        return Report(log, None, why, why)
    found = differences(log, *model)
    if isinstance(found, str):
        return Report(log, model[0], found, found)
    if not simulate:
        return Report(log, model[0], found, "It was not asked for.")
    if not (find_spec("torch") and find_spec("tvm")):
        return Report(log, model[0], found, "That takes the simulator. Run this again where all of Alula is installed.")
    return Report(log, model[0], found, replay(log, found, *model))


def run(path: Path, vehicle: str | None, out: Path | None, *, simulate: bool) -> tuple[str, dict[str, Any]]:
    from alula.report.page import render

    if out and out.exists():
        raise AlulaError(f"{out} already exists, and Alula never overwrites. Choose another --out, or remove it.")
    if out and out.suffix.lower() not in (".html", ".htm"):
        raise AlulaError(f"--out names the page, so it has to end in .html, and {out} does not.")
    if not isinstance(log := read_log(path), FlightLog):
        raise AlulaError(f"{path} is a thrust stand's log, not a flight's. `alula identify` reads it.")
    report = study(log, vehicle, simulate=simulate)
    names = (Path("reports", f"{path.stem}{f'-{number}' * (number > 1)}.html") for number in count(1))
    out = out or next(name for name in names if not name.exists())
    write(out, render(report))
    return f"{report.text()}\nWrote {out}.", report.values() | {"page": str(out)}
