"""Link the bench firmware around a module's object, and hold it to its share of the chip."""

import contextlib
import io
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from unicorn import arm_const

from alula import __version__
from alula.errors import CheckFailedError
from alula.files import atomic
from alula.firmware_bridge.build import CORTEX_M4_FLAGS
from alula.firmware_bridge.cortex import FLASH_BYTES, FLASH_START, RAM_BYTES, RAM_START, Cortex
from alula.firmware_bridge.manifest import FIRMWARE, OBJECT
from alula.firmware_bridge.module import C_DIRECTORY
from alula.firmware_bridge.status import Phase, Reason
from alula.toolchain import FLIGHT_C_FLAGS, cache_path, zig

IMAGE = "firmware.bin"
BENCH_SOURCES = sorted((C_DIRECTORY / "bench").glob("*.c"))

# A module that needs more than its share raises the limit by the excess.
_FLASH_LIMIT_BYTES, _MODULE_FLASH_BYTES = 96 * 1024, 64 * 1024
_RAM_LIMIT_BYTES, _NETWORK_STACK_BYTES = 16 * 1024, 4 * 1024
_OTHER_STACK_BYTES = 4 * 1024  # the endpoint, the supervisor, the laws and an interrupt


def link_firmware(module: Path, *, bench: bool, memory_bytes: int = 0) -> None:
    """The bench firmware for an STM32F405 and its raw image, or only the object at that chip's addresses."""
    script, elf = C_DIRECTORY / "stm32f405.ld", module / FIRMWARE
    zig("ld.lld", "-T", script, "--entry=alula_policy", module / OBJECT, "-o", elf)
    if not bench:
        return
    module_flash_bytes, network_stack_bytes = len(_image(elf)), _network_stack_bytes(elf) + memory_bytes

    sources = [*BENCH_SOURCES, C_DIRECTORY / "stm32f405.c", module / OBJECT]
    options = [f"-DBENCH_STACK_BYTES={_OTHER_STACK_BYTES + network_stack_bytes}", "-isystem", str(C_DIRECTORY / "libc")]
    linking = [f"-Wl,-T,{script}", "-Wl,--entry=reset", "-Wl,--gc-sections"]
    zig("cc", *CORTEX_M4_FLAGS, *FLIGHT_C_FLAGS, *bench_flags(module), *options, *linking, *sources, "-o", elf)
    image = _image(elf)
    _require_fit("flash", len(image), _FLASH_LIMIT_BYTES + max(module_flash_bytes - _MODULE_FLASH_BYTES, 0))
    _require_fit(
        "RAM", _ram_bytes(elf) - memory_bytes, _RAM_LIMIT_BYTES + max(network_stack_bytes - _NETWORK_STACK_BYTES, 0)
    )
    (module / IMAGE).write_bytes(image)


def bench_flags(module: Path) -> list[str | Path]:
    """What BENCH_SOURCES need on any board."""
    major, minor, patch = map(int, __version__.split(".")[:3])
    phases, reasons = (",".join(f'"{member.name}"' for member in names) for names in (Phase, Reason))
    return [
        *("-I", module, "-isystem", _mavlink_headers()),
        f"-DBENCH_VERSION={major << 24 | minor << 16 | patch << 8}",
        f"-DBENCH_PHASE_NAMES={phases}",
        f"-DBENCH_REASON_NAMES={reasons}",
    ]


def _require_fit(memory: str, used_bytes: int, limit_bytes: int) -> None:
    if used_bytes > limit_bytes:
        raise CheckFailedError(
            f"The bench firmware needs {used_bytes:,} bytes of {memory}, and may use {limit_bytes:,}."
        )


def _image(elf: Path) -> bytes:
    image = b""
    with elf.open("rb") as file:
        for segment in ELFFile(file).iter_segments("PT_LOAD"):
            if segment["p_filesz"] and FLASH_START <= segment["p_paddr"] < FLASH_START + FLASH_BYTES:
                image = image.ljust(segment["p_paddr"] - FLASH_START, b"\xff") + segment.data()
    return image


def _ram_bytes(elf: Path) -> int:
    with elf.open("rb") as file:
        sections = [section for section in ELFFile(file).iter_sections() if section["sh_flags"] & SH_FLAGS.SHF_WRITE]
    return max(section["sh_addr"] + section["sh_size"] for section in sections) - RAM_START


def _network_stack_bytes(elf: Path) -> int:
    """Found by running the network once, on a stack that is filled with a pattern."""
    cortex, half, pattern = Cortex(elf), RAM_BYTES // 2, b"\xa5"
    cortex.cpu.mem_write(RAM_START + half, pattern * half)
    stop = FLASH_START + FLASH_BYTES - 4
    registers = {"R0": RAM_START, "R1": RAM_START, "R2": RAM_START, "SP": RAM_START + RAM_BYTES, "LR": stop | 1}
    for name, value in registers.items():
        cortex.cpu.reg_write(getattr(arm_const, f"UC_ARM_REG_{name}"), value)
    cortex.cpu.emu_start(cortex.symbols["alula_policy"] | 1, stop)
    return len(cortex.cpu.mem_read(RAM_START + half, half).lstrip(pattern))


def _mavlink_headers() -> Path:
    headers = cache_path("mavlink", [version("pymavlink")])
    if not headers.exists():
        from pymavlink.generator import mavgen

        definitions = files("pymavlink") / "dialects" / "v20" / "common.xml"
        # If another process gets there first, the rename fails and its headers serve.
        with contextlib.suppress(OSError), atomic(headers) as draft, contextlib.redirect_stdout(io.StringIO()):
            mavgen.mavgen(
                mavgen.Opts(str(draft), wire_protocol="2.0", language="C", validate=False), [str(definitions)]
            )
    return headers
