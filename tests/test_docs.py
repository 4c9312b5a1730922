"""The manual's Python examples run, and its tables name every setting."""

import re
from pathlib import Path

import pytest

from alula.train.settings import NetworkSettings, PpoSettings, TrainSettings
from alula.vehicle import Propulsion, Vehicle, World

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.parametrize("page", ["architecture.md", "training.md", "modules.md"])
def test_examples_run(page, demo):
    (example,) = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    exec(example.replace("modules/x500", str(demo.module)), {})


@pytest.mark.parametrize(
    ("page", "schemas"),
    [("training.md", (TrainSettings, NetworkSettings, PpoSettings)), ("vehicles.md", (Vehicle, Propulsion, World))],
)
def test_every_key_is_documented(page, schemas):
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", (DOCS / page).read_text()))))
    assert {key for schema in schemas for key in schema.model_fields} - named == set()
