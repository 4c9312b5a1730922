"""What a module says about itself, and the hashes that tie its files together."""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import StringConstraints

from alula.control.limits import Limits
from alula.control.track import Track
from alula.errors import AlulaError
from alula.files import read_bytes, read_json, write_json
from alula.firmware_bridge.targets import Target
from alula.schema import Schema
from alula.vehicle import Vehicle

MANIFEST = "manifest.json"
HEADER, SOURCE, OBJECT, FIRMWARE, TASK = (
    "alula_module.h",
    "alula_module.c",
    "alula_module.o",
    "firmware.elf",
    "task.json",
)
VECTORS = "test_vectors.npy"
_MAX_FILE_BYTES = 64 * 1024 * 1024

FileName = Annotated[str, StringConstraints(pattern=r"^(\w[\w.-]*/)*\w[\w.-]*$")]


class Costs(Schema):
    """Flash and RAM are those of the target's object. The stack and the cycles are always a Cortex-M4's, and cycles are
    estimates from its timing table, at zero wait states."""

    flash_bytes: int
    ram_bytes: int  # static data and one alula_module, without the stack
    stack_bytes: int
    policy_cycles: int
    step_cycles: int | None  # of the worst tick


class LayerReport(Schema):
    """How far each stage of compiling moves a layer's outputs."""

    name: str
    inputs: int
    outputs: int
    precision: str
    spread: float
    float_error: float
    quantised_error: float
    compiled_error: float | None
    cycles: int | None = None  # with its activation, and the encoding of its input


class Flight(Schema):
    """What a whole module has and a bare network lacks."""

    vehicle: Vehicle
    observation: dict[str, int]  # sizes, in order
    actions: tuple[str, ...]
    layout_hash: str
    control_dt: float
    sim_dt: float
    limits: Limits | None = None
    follows_path: bool = False
    track: Track | None = None  # the one that it races


class Manifest(Schema):
    format_version: Literal[1, 2, 3] = 3  # version 1 has no supervisor, and 2 no memory, layers or stored vectors
    hash: str  # of everything else here, and so of every file
    files: dict[FileName, str]  # SHA-256
    code_hash: str | None = (
        None  # of the header and the C. Firmware reports this one, since `hash` covers the firmware.
    )
    target: Target
    precision: Literal["int8", "int16", "float32", "mixed"]
    inputs: int
    outputs: int
    memory: int = 0  # floats of recurrent state
    checkpoint: str | None
    costs: Costs
    accuracy: dict[str, float]
    layers: tuple[LayerReport, ...] = ()
    notes: tuple[str, ...] = ()  # what the compiler decided by itself
    flight: Flight | None


def _file_hashes(directory: Path, names: list[str]) -> dict[str, str]:
    return {name: hashlib.sha256(read_bytes(directory / name, _MAX_FILE_BYTES)).hexdigest() for name in sorted(names)}


def _module_hash(values: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(values | {"hash": ""}, sort_keys=True).encode()).hexdigest()


def write_manifest(directory: Path, **fields: Any) -> Manifest:
    """Seal a directory that holds a module's other files."""
    files = _file_hashes(directory, [str(p.relative_to(directory)) for p in directory.rglob("*") if p.is_file()])
    values = Manifest(hash="", files=files, **fields).model_dump(mode="json")
    values["hash"] = _module_hash(values)
    write_json(directory / MANIFEST, values)
    return Manifest.model_validate(values)


def is_module(path: Path) -> bool:
    return (path / MANIFEST).is_file()


def _read(directory: Path) -> tuple[Manifest, list[str]]:
    if not is_module(directory):
        raise AlulaError(
            f"{directory} is not a module: it has no {MANIFEST}. Make one with: alula compile RUN --out MODULE"
        )
    values = read_json(directory / MANIFEST)
    manifest = Manifest.parse(values, directory / MANIFEST)
    names = sorted({HEADER, SOURCE, OBJECT, FIRMWARE, *([TASK] if manifest.flight else []), *manifest.files})
    found = _file_hashes(directory, [name for name in names if (directory / name).is_file()])
    changed = [name for name in names if name not in found or manifest.files.get(name) != found[name]]
    return manifest, changed + [MANIFEST] * (manifest.hash != _module_hash(values))


def changed_files(directory: Path) -> list[str]:
    """Those that are missing, or are not the ones that were compiled."""
    return _read(directory)[1]


def read_manifest(directory: Path) -> Manifest:
    """Also checks the files."""
    manifest, changed = _read(directory)
    if changed:
        path = directory / changed[0]
        raise AlulaError(
            f"{path} has {'changed' if path.exists() else 'gone'} since it was compiled. Compile it again."
        )
    return manifest
