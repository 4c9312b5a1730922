"""The manual's Python examples run, and its tables name every setting."""

import re
from pathlib import Path

import pytest
from bench_helpers import flown

from alula.control.limits import Limits
from alula.firmware_bridge.status import Phase, Reason
from alula.hil.scenario import Event, Packets, PassLimits, Scenario, Start, built_in_scenarios, load_scenario
from alula.train.options import BpttSettings, NetworkSettings, PpoSettings
from alula.train.settings import CurriculumSettings, Level, TrainSettings
from alula.vehicle import Propulsion, Vehicle, World
from alula.vehicle.description import Battery
from alula.vehicle.propellers.description import Polar, Propeller

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.parametrize("page", ["architecture.md", "modules.md"])
def test_examples_run(page, demo):
    example, *_ = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    exec(example.replace("modules/x500", str(demo.module)), {})


@pytest.mark.parametrize(
    ("page", "schemas"),
    [
        (
            "training.md learners.md runs.md pictures.md field.md",
            (TrainSettings, NetworkSettings, PpoSettings, BpttSettings, CurriculumSettings, Level),
        ),
        ("vehicles.md", (Vehicle, Propulsion, Battery, World)),
        ("propellers.md", (Propeller, Polar)),
        ("supervisor.md", (Limits,)),
        ("hil.md", (Scenario, Start, Event, Packets, PassLimits)),
    ],
)
def test_every_key_is_documented(page, schemas):
    text = "".join((DOCS / name).read_text() for name in page.split())
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", text))))
    assert {key for schema in schemas for key in schema.model_fields} - named == set()


def test_every_scenario_phase_and_guard_is_documented():
    assert all(f"`{name}`" in (DOCS / "hil.md").read_text() for name in built_in_scenarios())
    guards = [r.name.lower() for r in Reason if r.is_fault and r not in (Reason.SELF_TEST, Reason.HELD_TOO_LONG)]
    assert all(f"`{name}`" in (DOCS / "supervisor.md").read_text() for name in (*guards, *Phase.__members__))


def test_the_example_scenario_passes(module, tmp_path):
    (example,) = re.findall(r"```yaml\n(.*?)```", (DOCS / "hil.md").read_text(), re.DOTALL)
    (tmp_path / "example.yaml").write_text(example)
    assert flown(module, load_scenario(str(tmp_path / "example.yaml")))[1].passed
