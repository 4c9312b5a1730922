from pathlib import Path
from typing import Annotated

import typer

from alula.cli.common import Json, Result, reporting


def command(
    module: Annotated[Path, typer.Argument(metavar="MODULE", help="A module directory.")],
    qemu: Annotated[bool, typer.Option("--qemu", help="Run the object under QEMU, not the built-in emulator.")] = False,
    as_json: Json = False,
) -> None:
    """Check a module's hashes and test vectors, on this host and on its emulated target. This runs its code."""
    with reporting(as_json) as results:
        from alula.firmware_bridge.verify import verify

        found = verify(module, qemu=qemu)
        lines = [f"{module} {'is sound' if found.passed else 'FAILED'}."]
        lines += [f"{name.replace('_', ' ').capitalize()}: {tried}." for name, tried in found.checks.items()]
        lines.append(found.failure or f"Hash: {found.hash}")
        results.append(Result("\n  ".join(lines), found.model_dump(), found.passed))
