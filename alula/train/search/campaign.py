"""The life of a directory that has a pool in it: made whole or not at all, held by one process, and resumable."""

import shlex
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from alula.errors import AlulaError, StoppedError
from alula.files import atomic, read_json, require_unused, write_json
from alula.schema import Schema
from alula.train.process import Claim
from alula.train.search.launchers import Launcher, WorkersError
from alula.train.search.pool import Pool

Manifest = TypeVar("Manifest", bound=Schema)


def read_manifest(kind: type[Manifest], directory: Path, command: str) -> Manifest:
    path = directory / f"{command}.json"
    if not path.is_file():
        raise AlulaError(f"{directory} was not made by `alula {command}`: it has no {path.name}.")
    return kind.parse(read_json(path), path)


@contextmanager
def campaign(
    command: str, directory: Path, new_manifest: dict[str, Any] | None, launcher: Launcher, claim: Claim | None
) -> Iterator[Pool]:
    """Without a new manifest, the directory is resumed. A caller that gives the `claim` keeps hold of it after."""
    with ExitStack() as stack:
        claim = claim or stack.enter_context(closing(Claim()))
        if new_manifest is None:
            claim.take(directory, reopen=True)
        else:
            require_unused(directory)
            with atomic(directory) as draft:
                write_json(draft / f"{command}.json", new_manifest)
                claim.take(draft)
        advice = f"To go on: alula {command} --resume {shlex.quote(str(directory))}"
        try:
            yield stack.enter_context(closing(Pool(directory, launcher)))
        except KeyboardInterrupt:
            raise StoppedError(f"Stopped. {advice}") from None
        except WorkersError as error:
            raise AlulaError(f"{error} {advice}") from None
