"""Call a function in the emulator, and price the instructions that ran by the Cortex-M4 timing table.

The figures are estimates at zero wait states. Flash wait states and bus contention on a real chip add to them.
"""

import math
import re
from bisect import bisect
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

import capstone
import unicorn
from capstone import arm
from unicorn import arm_const

from alula.firmware_bridge.cortex import FLASH_BYTES, FLASH_START, RAM_BYTES, RAM_START, Cortex
from alula.kernels.placement import MARK

_RETURN = FLASH_START + FLASH_BYTES - 4
_ARGUMENTS = (arm_const.UC_ARM_REG_R0, arm_const.UC_ARM_REG_R1, arm_const.UC_ARM_REG_R2, arm_const.UC_ARM_REG_R3)
_PIPELINE_REFILL = 2
_FIRST_WIDE_OPCODE = 0xE8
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
    @cache
    def decode(code: bytes) -> "_Instruction":
        disassembler = capstone.Cs(capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS)
        disassembler.detail = True
        found = next(disassembler.disasm(code, FLASH_START, 1))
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
    parts: Mapping[int, int]  # the cycles from each mark in a network to the next


class Profiler(Cortex):
    """`by_block` is far quicker, but sees no stack, and takes every instruction of an IT block to run."""

    def __init__(self, elf_path: Path, by_block: bool = False) -> None:
        super().__init__(elf_path)
        self._free = RAM_START
        self._decoded: dict[int, _Instruction] = {}
        self._trace: list[tuple[int, int]] = []  # the start and size of each stretch of code that ran
        self._stack_pointers: set[int] = set()
        self._moved_stack = False
        self.marks = {int(name.removeprefix(MARK)): at for name, at in self.symbols.items() if name.startswith(MARK)}
        if by_block:
            self.cpu.hook_add(unicorn.UC_HOOK_BLOCK, lambda _cpu, at, size, _data: self._trace.append((at, size)))
        else:
            self.cpu.hook_add(unicorn.UC_HOOK_CODE, self._on_instruction)

    def _on_instruction(self, _cpu: object, at: int, size: int, _data: object) -> None:
        if self._moved_stack:
            self._stack_pointers.add(self.cpu.reg_read(arm_const.UC_ARM_REG_SP))
        self._moved_stack = arm.ARM_REG_SP in self._instruction(at).writes
        self._trace.append((at, size))

    def _instruction(self, at: int) -> _Instruction:
        if at not in self._decoded:
            code = bytes(self.cpu.mem_read(at, 4))
            self._decoded[at] = _Instruction.decode(code if code[1] >= _FIRST_WIDE_OPCODE else code[:2])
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

        # A network's code runs in the order in which it lies, so an address tells which part it belongs to.
        marks = sorted((at, index) for index, at in self.marks.items())
        parts = Counter[int]()
        for at, cycles in self._cycles_by_address().items():
            parts[marks[max(bisect(marks, (at, math.inf)) - 1, 0)][1] if marks else 0] += cycles
        return Call(parts.total(), stack - min(self._stack_pointers), parts)

    def _cycles_by_address(self) -> Counter[int]:
        moves = Counter[tuple[int, int]]()
        for ((at, size), (following, _)), count in Counter(pairwise([*self._trace, (_RETURN, 0)])).items():
            end = at + size
            while (after := at + self._instruction(at).size) < end:
                moves[at, after] += count
                at = after
            moves[at, following] += count

        first = self._trace[0][0]
        cycles = Counter({first: self._instruction(first).cycles_after(_NOTHING)})
        for (at, following), count in moves.items():
            leaving, entering = self._move(at, following)
            cycles.update({at: count * leaving})
            cycles.update({following: count * entering})
        return +cycles

    def _move(self, at: int, following: int) -> tuple[int, int]:
        """The cycles between two instructions that ran in turn, and those of the second."""
        before, between = self._instruction(at), 0
        after = at + before.size
        if before.branches:
            between = _PIPELINE_REFILL * (following != after)
        else:
            while after < following:  # the emulator does not report what an IT block skips, at one cycle each
                before, between, after = _NOTHING, between + 1, after + self._instruction(after).size
        return between, 0 if following == _RETURN else self._instruction(following).cycles_after(before)

    def last_path(self) -> list[tuple[int, int]]:
        """The address and cycles of each instruction of the last call, in order. Not for `by_block`."""
        addresses = [at for at, _ in self._trace]
        path, own = [], self._instruction(addresses[0]).cycles_after(_NOTHING)
        for at, following in pairwise([*addresses, _RETURN]):
            between, next_own = self._move(at, following)
            path.append((at, own + between))
            own = next_own
        return path
