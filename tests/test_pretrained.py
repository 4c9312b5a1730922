import json
import platform
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import alula, alula_json

from alula.errors import CheckFailedError
from alula.files import read_json, write_json
from alula.firmware_bridge import pretrained
from alula.firmware_bridge.verify import verify

RECORD = read_json(pretrained.RECORD)


def test_it_unpacks_with_its_pinned_hash_and_never_over_anything(tmp_path):
    assert alula_json("pretrained", "--out", tmp_path / "module")["hash"] == RECORD["hash"]
    assert verify(tmp_path / "module").passed and (tmp_path / "module" / "adapters" / "crazyflie").is_dir()
    assert "never overwrites" in alula("pretrained", "--out", tmp_path / "module", code=2).stderr


def test_another_module_is_refused(tmp_path, monkeypatch):
    write_json(tmp_path / "record.json", RECORD | {"hash": "0" * 64})
    monkeypatch.setattr(pretrained, "RECORD", tmp_path / "record.json")
    with pytest.raises(CheckFailedError, match="is not the module"):
        pretrained.unpack_pretrained(tmp_path / "module")
    assert not (tmp_path / "module").exists()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="elsewhere the simulator fuses multiply-adds")
def test_its_tour_is_the_recorded_one_bit_for_bit():
    found = json.loads(subprocess.check_output([sys.executable, Path(__file__).with_name("pretrained_flight.py")]))
    assert found["tour"]["waypoints_reached"] == 4 and found["tour"]["final_error_m"] < 0.01
    assert found == RECORD, "if the simulator was meant to change, run: python tests/pretrained_flight.py --record"
