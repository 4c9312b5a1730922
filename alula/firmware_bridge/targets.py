"""The processors that a module's object can be built for."""

import platform
from typing import Literal

from alula.errors import AlulaError, suggest

Target = Literal["cortex-m4", "cortex-m7", "x86-64", "arm64"]

_THUMB = ("-target", "thumb-freestanding-eabihf", "-fshort-enums")
# The M7 is taken to have only a single-precision unit, so that one object suits every such chip.
TARGET_FLAGS: dict[Target, tuple[str, ...]] = {
    "cortex-m4": (*_THUMB, "-mcpu=cortex_m4+vfp4d16sp"),
    "cortex-m7": (*_THUMB, "-mcpu=cortex_m7+fp_armv8d16sp"),
    "x86-64": ("-target", "x86_64-linux-gnu", "-mcpu=baseline", "-fPIC"),
    "arm64": ("-target", "aarch64-linux-gnu", "-mcpu=baseline", "-fPIC"),
}
_OTHER_NAMES: dict[str, Target] = {"cortex-m4f": "cortex-m4", "amd64": "x86-64", "aarch64": "arm64"}


def find_target(name: str) -> Target:
    spelled = (platform.machine() if name.lower() == "host" else name).lower().replace("_", "-")
    known = {target: target for target in TARGET_FLAGS} | _OTHER_NAMES
    if spelled not in known:
        advice = suggest(name, [*TARGET_FLAGS, "host"])
        raise AlulaError(f"There is no target '{name}'. {advice} For any other, every module holds portable C99.")
    return known[spelled]
