"""Where results go. Nothing that exists is replaced."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from alula.errors import AlulaError
from alula.files import atomic


class Output:
    """The user's `--out`, which must be new, or else the first unused of `usual`, `usual-2` and so on."""

    def __init__(self, out: Path | None, usual: Path, suffixes: tuple[str, ...] = ()) -> None:
        self._wanted, self._numbered, suffixes = out or usual, out is None, suffixes or (usual.suffix,)
        if self._wanted.suffix.lower() not in suffixes:
            raise AlulaError(f"--out must be a file's name that ends in {' or '.join(suffixes)}, not {out}.")
        if out and os.path.lexists(out):
            raise AlulaError(f"{out} already exists, and Alula never overwrites. Choose another --out, or remove it.")
        self.path = self._wanted

    @property
    def writable(self) -> bool:
        folder = next(parent for parent in self._wanted.resolve().parents if parent.exists())
        return folder.is_dir() and os.access(folder, os.W_OK)

    def require_writable(self) -> "Output":
        if not self.writable:
            raise AlulaError(f"Cannot write in {self._wanted.parent}. Name another place with --out.")
        return self

    def _names(self) -> Iterator[Path]:
        yield self._wanted
        for number in count(2):  # also for an --out that someone else has taken meanwhile
            yield self._wanted.with_stem(f"{self._wanted.stem}-{number}")

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """A file to fill. On success it is given its name, which is then `path`."""
        with TemporaryDirectory() as scratch:
            draft = Path(scratch, f"draft{self._wanted.suffix.lower()}")
            yield draft
            self._wanted.parent.mkdir(parents=True, exist_ok=True)
            self.path = next(filter(_claimed, self._names()))
            try:
                with atomic(self.path) as beside:
                    shutil.copyfile(draft, beside)
            except BaseException:
                self.path.unlink()
                raise

    def keep_json(self, values: object) -> Path:
        """A result that is already there is not written again."""
        content = (json.dumps(values, indent=2, allow_nan=False) + "\n").encode()
        for path in self._names() if self._numbered else ():
            if not path.exists():
                break
            if path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content:
                return path
        with self.draft() as draft:
            draft.write_bytes(content)
        return self.path


def _claimed(path: Path) -> bool:
    """Of several processes that ask for a name, one gets it."""
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True
