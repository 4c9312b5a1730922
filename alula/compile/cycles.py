"""Call a function in the emulator, and price the instructions that ran by the Cortex-M4 timing table.

The figures are estimates at zero wait states. Flash wait states and bus contention on a real chip add to them.
"""

import re
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import capstone
import unicorn
from capstone import arm
from unicorn import arm_const

from alula.firmware_bridge.cortex import FLASH_BYTES, FLASH_START, RAM_BYTES, RAM_START, Cortex

_RETURN = FLASH_START + FLASH_BYTES - 4
_ARGUMENTS = (arm_const.UC_ARM_REG_R0, arm_const.UC_ARM_REG_R1, arm_const.UC_ARM_REG_R2, arm_const.UC_ARM_REG_R3)
_PIPELINE_REFILL = 2
_FIXED_CYCLES = {r"(ld|st)rd": 3, r"v(fn?m|n?ml)[as]": 3, r"v(div|sqrt)": 14, r"[su]div": 7}
_CONDITIONS = "eq|ne|cs|hs|cc|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le"


@dataclass(frozen=True)
class _Instruction:
    name: str
    size: int
    cycles: int  # with nothing before it to help or hinder
    branches: bool
    loaded: int | None  # the register that a single load fills
    address: tuple[int, ...]  # the registers that form a memory address
    reads: frozenset[int]
    writes: frozenset[int]

    @staticmethod
    def decode(code: bytes, at: int) -> "_Instruction":
        disassembler = capstone.Cs(capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS)
        disassembler.detail = True
        found = next(disassembler.disasm(code, at, 1))
        name, operands = found.mnemonic.split(".")[0], found.operands
        memory = next((operand.mem for operand in operands if operand.type == arm.ARM_OP_MEM), None)
        words = [
            2 if re.fullmatch(r"d\d+", found.reg_name(op.reg)) else 1 for op in operands if op.type == arm.ARM_OP_REG
        ]
        reads, writes = map(frozenset, found.regs_access())
        if "push" in name:
            writes |= {arm.ARM_REG_SP}  # Capstone leaves it out for vpush

        single_load = bool(re.match(r"v?ldr(?!d)", name))
        cycles = next((cycles for pattern, cycles in _FIXED_CYCLES.items() if re.match(pattern, name)), 1)
        if re.match(r"v?(ldm|stm|push|pop)", name):
            cycles = sum(words) + bool(re.match(r"v?p", name))  # one for each word, and one for the address
        elif single_load:
            cycles = 1 + words[0]
        elif name.startswith("vstr") or (re.match(r"str(?!d)", name) and memory and memory.index):
            cycles = 2
        branches = arm.ARM_REG_PC in writes or bool(re.fullmatch(rf"b(l|x|{_CONDITIONS})?|cbn?z|tb[bh]", name))
        address = (memory.base, memory.index) if memory else ()
        loaded = operands[0].reg if single_load else None
        return _Instruction(name, found.size, cycles, branches, loaded, address, reads, writes)

    def cycles_after(self, before: "_Instruction") -> int:
        if self.name.startswith("it") and before.size == 2:
            return 0  # folded into the instruction before
        overlaps_load = before.loaded is not None and (
            before.loaded not in self.address if self.loaded is not None else self.cycles == 2 and "str" in self.name
        )
        awaits_fpu = (
            self.name[0] == "v" and before.writes & self.reads and re.match(r"v(add|sub|n?mul|cvt)", before.name)
        )
        return self.cycles - overlaps_load + bool(awaits_fpu)


_NOTHING = _Instruction("nop", 4, 1, False, None, (), frozenset(), frozenset())


@dataclass(frozen=True)
class Call:
    cycles: int
    stack_bytes: int


class Profiler(Cortex):
    def __init__(self, elf_path: Path) -> None:
        super().__init__(elf_path)
        self._free = RAM_START
        self._decoded: dict[int, _Instruction] = {}
        self._trace: list[int] = []
        self._stack_pointers: set[int] = set()
        self.cpu.hook_add(unicorn.UC_HOOK_CODE, self._on_instruction)

    def _on_instruction(self, _cpu: object, at: int, _size: int, _data: object) -> None:
        if self._trace and arm.ARM_REG_SP in self._instruction(self._trace[-1]).writes:
            self._stack_pointers.add(self.cpu.reg_read(arm_const.UC_ARM_REG_SP))
        self._trace.append(at)

    def _instruction(self, at: int) -> _Instruction:
        if at not in self._decoded:
            self._decoded[at] = _Instruction.decode(bytes(self.cpu.mem_read(at, 4)), at)
        return self._decoded[at]

    def allocate(self, content: bytes) -> int:
        address, self._free = self._free, self._free + len(content) + -len(content) % 4
        self.cpu.mem_write(address, content)
        return address

    def call(self, symbol: str, *arguments: int) -> Call:
        stack = RAM_START + RAM_BYTES - 32
        self.cpu.mem_write(stack, b"".join(word.to_bytes(4, "little") for word in arguments[4:]) or b"\0")
        for register, word in zip(_ARGUMENTS, arguments, strict=False):
            self.cpu.reg_write(register, word)
        self.cpu.reg_write(arm_const.UC_ARM_REG_SP, stack)
        self.cpu.reg_write(arm_const.UC_ARM_REG_LR, _RETURN | 1)
        self._trace, self._stack_pointers = [], {stack}
        self.cpu.emu_start(self.symbols[symbol] | 1, _RETURN)

        cycles, before = 0, _NOTHING
        for at, following in pairwise([*self._trace, _RETURN]):
            instruction = self._instruction(at)
            cycles += instruction.cycles_after(before)
            before, at = instruction, at + instruction.size
            if instruction.branches:
                cycles += _PIPELINE_REFILL * (following != at)
                continue
            while at < following:  # the emulator does not report what an IT block skips, at one cycle each
                cycles, before, at = cycles + 1, _NOTHING, at + self._instruction(at).size
        return Call(cycles, stack - min(self._stack_pointers))
