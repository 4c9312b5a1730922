"""Reading users' files, and writing ours so that a crash never leaves half of one."""

import json
import os
import re
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from alula.errors import AlulaError, suggest

MAX_YAML_BYTES = 256 * 1024
MAX_JSON_BYTES = 64 * 1024 * 1024
MAX_LOG_BYTES = 2**30


def read_bytes(path: Path, limit_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit_bytes + 1)
    except OSError as error:
        raise AlulaError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > limit_bytes:
        raise AlulaError(f"{path} is larger than the limit of {limit_bytes:,} bytes for this kind of file.")
    return data


class _UniqueKeyLoader(yaml.SafeLoader):
    """PyYAML keeps the last of two equal keys, which would hide an edit made to the first."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


# As in YAML 1.2, and on the command line. PyYAML would read 2e6 as text.
_UniqueKeyLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)


def read_yaml(path: Path) -> Any:
    try:
        return yaml.load(read_bytes(path, MAX_YAML_BYTES), _UniqueKeyLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise AlulaError(f"{path}{line} is not valid YAML: {error.problem}.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise AlulaError(f"{path} is not YAML text in UTF-8: {str(error).splitlines()[0]}.") from None


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_bytes(path, MAX_JSON_BYTES))
    except (ValueError, RecursionError) as error:
        raise AlulaError(f"{path} is not valid JSON: {error}.") from None


def read_json_lines(path: Path) -> list[dict[str, Any]]:
    """A log of objects that may not have begun. A last line without its end is still being written, or was cut."""
    rows = []
    for number, line in enumerate(read_bytes(path, MAX_LOG_BYTES).split(b"\n")[:-1] if path.exists() else (), start=1):
        try:
            rows += [{**json.loads(line)}] if line.strip() else []
        except (ValueError, TypeError, RecursionError) as error:
            raise AlulaError(f"{path}, line {number} is not a JSON object: {error}.") from None
    return rows


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a sibling path to fill, as a file or a directory; it takes the real name only on success."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex[:12]}{path.suffix}")
    try:
        yield draft
        draft.replace(path)
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        draft.unlink(missing_ok=True)


def remove_drafts(directory: Path) -> None:
    """Those that a killed process left. The caller must be the directory's only writer."""
    for draft in directory.glob("." + "[0-9a-f]" * 12 + ".*"):
        draft.unlink()


def write(path: Path, content: str | bytes) -> None:
    with atomic(path) as draft, draft.open("wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
        file.flush()
        os.fsync(file.fileno())


def write_json(path: Path, values: object) -> None:
    write(path, json.dumps(values, indent=2, allow_nan=False) + "\n")


def timestamped(parent: Path) -> Path:
    """A new name that sorts by time."""
    return parent / f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"


def require_unused(directory: Path) -> None:
    """Refuse, before any work is done, an output directory that holds anything or cannot be made."""
    if directory.exists() and not (directory.is_dir() and not any(directory.iterdir())):
        raise AlulaError(f"{directory} already exists, and Alula never overwrites. Choose another --out, or remove it.")
    if directory.resolve() == Path.cwd():
        raise AlulaError("--out cannot be the current directory. Name a new one.")
    ancestor = next(parent for parent in directory.resolve().parents if parent.exists())
    if not ancestor.is_dir() or not os.access(ancestor, os.W_OK):
        raise AlulaError(f"Cannot create {directory}: {ancestor} is not a writable directory. Choose another --out.")


def yaml_names(folder: Path) -> list[str]:
    return sorted(path.stem for path in folder.glob("*.yaml"))


def built_in_or_file(name: str, folder: Path, kind: str, example_command: str) -> Path:
    """The built-in of that name in `folder`, in any letter case, or else the user's file."""
    names = yaml_names(folder)
    path = folder / f"{name.lower()}.yaml" if name.lower() in names else Path(name).expanduser()
    if not path.exists():
        raise AlulaError(
            f"'{name}' is neither a built-in {kind} nor a file. {suggest(name, names)} "
            f"To start a file of your own: {example_command} > mine.yaml"
        )
    return path
