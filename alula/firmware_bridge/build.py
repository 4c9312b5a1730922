"""Compile and link a module's object."""

from pathlib import Path

from elftools.elf.elffile import ELFFile

from alula.errors import CheckFailedError
from alula.firmware_bridge.manifest import OBJECT, SOURCE
from alula.firmware_bridge.module import C_DIRECTORY
from alula.firmware_bridge.targets import TARGET_FLAGS, Target
from alula.toolchain import FLIGHT_C_FLAGS, zig

CORTEX_M4_FLAGS = TARGET_FLAGS["cortex-m4"]


def link_object(module: Path, target: Target, written: str, generated: list[Path], scratch: Path) -> None:
    """For a microcontroller: the hand-written C and TVM's objects as one."""
    (scratch / "core.c").write_text(written)
    zig("cc", *TARGET_FLAGS[target], *FLIGHT_C_FLAGS, "-Os", "-I", module.resolve(), "-c", "core.c", cwd=scratch)
    zig("ld.lld", "-r", "-S", "-T", C_DIRECTORY / "object.ld", scratch / "core.o", *generated, "-o", module / OBJECT)
    _require_freestanding(module / OBJECT)


def compile_object(module: Path, target: Target) -> None:
    """For a computer, the portable C is all that it takes."""
    zig("cc", *TARGET_FLAGS[target], *FLIGHT_C_FLAGS, "-c", SOURCE, "-o", OBJECT, cwd=module)
    _require_freestanding(module / OBJECT)


def _require_freestanding(path: Path) -> None:
    with path.open("rb") as file:
        symbols = ELFFile(file).get_section_by_name(".symtab").iter_symbols()
        undefined = [symbol.name for symbol in symbols if symbol.name and symbol["st_shndx"] == "SHN_UNDEF"]
    if undefined:
        raise CheckFailedError(f"The module's object is not freestanding: it refers to {', '.join(undefined)}.")
