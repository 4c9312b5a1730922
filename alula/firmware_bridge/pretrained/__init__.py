"""The module that ships with Alula. Its archive also holds the policy that it was compiled from."""

import tarfile
from pathlib import Path

from alula.errors import CheckFailedError
from alula.files import atomic, read_json, require_unused, write
from alula.firmware_bridge.manifest import Manifest, read_manifest

ARCHIVE, RECORD = (Path(__file__).with_name(f"crazyflie.{suffix}") for suffix in ("tar.xz", "json"))


def unpack_pretrained(out: Path) -> Manifest:
    require_unused(out)
    with atomic(out) as draft, tarfile.open(ARCHIVE) as archive:
        for member in archive:
            if content := archive.extractfile(member):
                write(draft / member.name, content.read())
        manifest = read_manifest(draft)
        if manifest.hash != read_json(RECORD)["hash"]:
            raise CheckFailedError(f"{ARCHIVE} is not the module that {RECORD.name} pins. Install Alula again.")
    return manifest
