"""The most stack that a function can use, read from its machine code.

A function's frame is taken as the sum of everything in it that lowers the stack pointer, and every call as made from
the bottom of that frame. So the bound holds on every path, whether or not a run finds it. Interrupts add their own.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path

import capstone
from elftools.elf.elffile import ELFFile

from alula.errors import CheckFailedError

_CONDITION = "(eq|ne|cs|hs|cc|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)?"
_NUMBER = r"(?P<number>\w+)"
_PUSH = re.compile(r"(v?push\S*|v?stmdb\S* sp!,) \{(?P<registers>.*)\}")
_LOWER = re.compile(rf"sub\S* sp, (sp, )?#{_NUMBER}")
_STORE_BELOW = re.compile(rf"v?str\S* .*\[sp, #-{_NUMBER}\]!")
_BRANCH = re.compile(rf"(bl?{_CONDITION}(\.w)?|cbn?z \w+,) #{_NUMBER}")
_RETURN_OR_RAISE = re.compile(rf"bx{_CONDITION} lr|ldr\S* pc, \[sp\].*|add\S* sp, (sp, )?#\w+")
_UNKNOWN = re.compile(r"bl?x.*|(?!cmp|v?stm|v?ldm|str)\S+ (sp|pc), .*")


class _Code:
    def __init__(self, elf: ELFFile) -> None:
        symbols = list(elf.get_section_by_name(".symtab").iter_symbols())
        text = elf.get_section_by_name(".text")
        self._start, self._bytes = text["sh_addr"], text.data()
        functions = [s for s in symbols if s["st_info"]["type"] == "STT_FUNC"]
        self.functions = {s.name: range(at := s["st_value"] & ~1, at + s["st_size"]) for s in functions}
        # The assembler marks where code gives way to literals and jump tables, and back.
        changes = sorted((s["st_value"], s.name[1] == "t") for s in symbols if s.name[:2] in ("$t", "$d"))
        ends = pairwise([*changes, (self._start + len(self._bytes), False)])
        self._stretches = [(start, stop) for (start, is_code), (stop, _) in ends if is_code]

    def instructions(self, span: range) -> Iterator[str]:
        decoder = capstone.Cs(capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS)
        for start, stop in self._stretches:
            at, stop = max(start, span.start), min(stop, span.stop)
            if at < stop:
                for _, size, name, operands in decoder.disasm_lite(
                    self._bytes[at - self._start : stop - self._start], at
                ):
                    at += size
                    yield f"{name} {operands}"
                if at != stop:
                    raise CheckFailedError(f"The stack has no bound: the instruction at {at:#x} cannot be read.")


def stack_bound(elf_path: Path, names: Iterable[str]) -> int:
    """In bytes, over all of these functions that the file has."""
    with elf_path.open("rb") as file:
        code = _Code(ELFFile(file))
    callers: list[str] = []

    @cache
    def bound(name: str) -> int:
        if name in callers:
            raise CheckFailedError(f"The stack has no bound: {name} can call itself.")
        span, frame, targets = code.functions[name], 0, set()
        for line in code.instructions(span):
            if found := _PUSH.fullmatch(line):
                frame += sum(8 if register[0] == "d" else 4 for register in found["registers"].split(", "))
            elif found := _LOWER.fullmatch(line) or _STORE_BELOW.fullmatch(line):
                frame += int(found["number"], 0)
            elif found := _BRANCH.fullmatch(line):
                target = int(found["number"], 0)
                if target not in span or (target == span.start and re.match(r"bl ", line)):
                    targets.add(target)
            elif _UNKNOWN.fullmatch(line) and not _RETURN_OR_RAISE.fullmatch(line):
                raise CheckFailedError(f"The stack has no bound: {name} has the instruction '{line}'.")
        callers.append(name)
        deepest = max((bound(owner(target)) for target in targets), default=0)
        callers.pop()
        return frame + deepest

    def owner(address: int) -> str:
        for name, span in code.functions.items():
            if address in span:
                return name
        raise CheckFailedError(f"The stack has no bound: {callers[-1]} jumps to {address:#x}, which is in no function.")

    return max(bound(name) for name in names if name in code.functions)
