"""The C compiler and linker (zig, from pip), and the cache of what they build for this host."""

import ctypes
import hashlib
import os
import platform
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

from platformdirs import user_cache_path

from alula.errors import AlulaError
from alula.files import atomic

# Nothing here may change a floating-point result: host and target have to agree bit for bit.
FLIGHT_C_FLAGS = (
    "-std=c99",
    "-O2",
    "-g0",
    "-ffreestanding",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-stack-protector",
    "-fno-unwind-tables",
    "-Wall",
    "-Werror",
)


def zig(*arguments: str | Path, cwd: Path | None = None) -> None:
    done = subprocess.run([sys.executable, "-m", "ziglang", *arguments], cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        raise AlulaError(f"zig {arguments[0]} failed:\n{done.stderr.strip()[-2000:]}")


def cache_path(kind: str, key_parts: Iterable[str | bytes]) -> Path:
    digest = hashlib.sha256()
    for part in key_parts:
        digest.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return Path(os.environ.get("ALULA_CACHE") or user_cache_path("alula")).resolve() / kind / digest.hexdigest()[:32]


def host_library(key_parts: Iterable[str | bytes], write_inputs: Callable[[Path], list[str | Path]]) -> ctypes.CDLL:
    """Load a shared library, building it first if the cache has none for this key.

    `write_inputs` fills a scratch directory and returns the compiler's arguments.
    """
    library = cache_path("libraries", [sys.platform, platform.machine(), *key_parts]).with_suffix(".so")
    if not library.exists():
        with TemporaryDirectory() as scratch, atomic(library) as draft:
            zig("cc", "-shared", "-fPIC", "-nostdlib", *write_inputs(Path(scratch)), "-o", draft, cwd=Path(scratch))
    return ctypes.CDLL(str(library))
