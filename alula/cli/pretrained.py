from pathlib import Path
from typing import Annotated

import typer

from alula.cli.common import Json, Result, reporting


def command(out: Annotated[Path, typer.Option(help="A new directory for the module.")], as_json: Json = False) -> None:
    """Write out a ready module for the Crazyflie, to fly with no training."""
    with reporting(as_json) as results:
        from alula.firmware_bridge.pretrained import unpack_pretrained

        manifest = unpack_pretrained(out)
        text = f"The default Crazyflie's module is in {out}.\n  Hash: {manifest.hash}\n  Next: alula hil {out}"
        results.append(Result(text, {"module": str(out), "hash": manifest.hash, "code_hash": manifest.code_hash}))
