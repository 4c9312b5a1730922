"""Run a module's object on its own processor, emulated, and compare every bit with the host build."""

import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import unicorn
from elftools.elf.elffile import ELFFile
from numpy.typing import NDArray
from unicorn import arm64_const, arm_const, x86_const

from alula.errors import AlulaError, CheckFailedError
from alula.firmware_bridge.manifest import OBJECT
from alula.firmware_bridge.module import C_DIRECTORY
from alula.firmware_bridge.targets import TARGET_FLAGS, Target
from alula.firmware_bridge.trials import Tick
from alula.toolchain import FLIGHT_C_FLAGS, zig

_AGREES = 64
_DIFFERS = {65: "its network gives other bits", 66: "a tick of its flight code gives other bits"}
_CODE_BYTES, _STACK_START, _STACK_BYTES = 0x4000000, 0x20000000, 0x100000
_LINUX_ORIGIN = 0x400000
_TIMEOUT_S = 120


@dataclass(frozen=True)
class _Processor:
    architecture: tuple[int, int]
    model: int | None
    stack_pointer: int
    link_register: int | None  # without one, the return address is on the stack
    result: int
    qemu: tuple[str, ...]
    package: str


def _cortex(model: int, board: str) -> _Processor:
    qemu = "qemu-system-arm", "-machine", board, "-nodefaults", "-display", "none", "-semihosting", "-kernel"
    registers = arm_const.UC_ARM_REG_SP, arm_const.UC_ARM_REG_LR, arm_const.UC_ARM_REG_R0
    thumb = unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB
    return _Processor(thumb, model, *registers, qemu, "qemu-system-arm")


_PROCESSORS: dict[Target, _Processor] = {
    "cortex-m4": _cortex(arm_const.UC_CPU_ARM_CORTEX_M4, "mps2-an386"),
    "cortex-m7": _cortex(arm_const.UC_CPU_ARM_CORTEX_M7, "mps2-an500"),
    "x86-64": _Processor(
        (unicorn.UC_ARCH_X86, unicorn.UC_MODE_64),
        None,
        *(x86_const.UC_X86_REG_RSP, None, x86_const.UC_X86_REG_RAX),
        ("qemu-x86_64",),
        "qemu-user",
    ),
    "arm64": _Processor(
        (unicorn.UC_ARCH_ARM64, unicorn.UC_MODE_ARM),
        None,
        *(arm64_const.UC_ARM64_REG_SP, arm64_const.UC_ARM64_REG_LR, arm64_const.UC_ARM64_REG_X0),
        ("qemu-aarch64",),
        "qemu-user",
    ),
}


def replay(
    module: Path, target: Target, vectors: NDArray[np.float32], ticks: Sequence[Tick], *, qemu: bool = False
) -> None:
    """Each row of `vectors` is an observation and its action. Raises CheckFailedError unless the object agrees."""
    processor = _PROCESSORS[target]
    with TemporaryDirectory() as directory:
        scratch = Path(directory)
        (scratch / "vectors.bin").write_bytes(vectors.astype("<f4").tobytes())
        records = (t.before + t.time_us.to_bytes(4, "little") + t.state + t.setpoint + t.after for t in ticks)
        (scratch / "ticks.bin").write_bytes(b"".join(records))
        # A copy under a new name each time, since zig's cache does not see the files that assembly includes.
        source = shutil.copyfile(C_DIRECTORY / "replay.c", scratch / f"{scratch.name}.c")
        sizes = f"-DVECTORS={len(vectors)}", f"-DTICKS={len(ticks)}", f"-DSTACK_TOP={_STACK_START + _STACK_BYTES}"
        flags = *TARGET_FLAGS[target], *FLIGHT_C_FLAGS, *sizes, "-I", str(module.resolve())
        zig("cc", *flags, "-c", source, "-o", "replay.o", cwd=scratch)
        origin = f"--defsym=origin={0 if processor.model else _LINUX_ORIGIN}"
        program = scratch / "replay.elf"
        zig("ld.lld", origin, "-T", C_DIRECTORY / "replay.ld", scratch / "replay.o", module / OBJECT, "-o", program)
        outcome = _on_qemu(processor, program) if qemu else _on_unicorn(processor, program)
    if outcome != _AGREES:
        why = _DIFFERS.get(outcome, "it crashes or hangs")
        raise CheckFailedError(f"The object for {target} does not agree with the portable C on this host: {why}.")


def _on_qemu(processor: _Processor, program: Path) -> int:
    if not shutil.which(command := processor.qemu[0]):
        raise AlulaError(f"{command} is not installed. On Debian and Ubuntu: sudo apt install {processor.package}")
    try:
        done = subprocess.run([*processor.qemu, program], input=b"", capture_output=True, timeout=_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        return -1
    return done.returncode


def _on_unicorn(processor: _Processor, program: Path) -> int:
    cpu, stop = unicorn.Uc(*processor.architecture), _CODE_BYTES - 4
    if processor.model:
        cpu.ctl_set_cpu_model(processor.model)
    cpu.mem_map(0, _CODE_BYTES, unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC)
    cpu.mem_map(_STACK_START, _STACK_BYTES, unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE)
    with program.open("rb") as file:
        elf = ELFFile(file)
        for segment in elf.iter_segments("PT_LOAD"):
            cpu.mem_write(segment["p_vaddr"], segment.data())
        entry = elf.get_section_by_name(".symtab").get_symbol_by_name("replay")[0]["st_value"]
    stack = _STACK_START + _STACK_BYTES
    if processor.link_register:
        cpu.reg_write(processor.link_register, stop | entry & 1)  # the low bit means Thumb
    else:
        cpu.mem_write(stack := stack - 8, stop.to_bytes(8, "little"))
    cpu.reg_write(processor.stack_pointer, stack)
    try:
        cpu.emu_start(entry, stop, timeout=_TIMEOUT_S * unicorn.UC_SECOND_SCALE)
    except unicorn.UcError:
        return -1
    return int(cpu.reg_read(processor.result))
