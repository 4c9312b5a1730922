"""Registers and loads for straight-line Thumb code.

A run of loads costs one cycle a word and one more, so loads wait until one is needed and then fill every free register.
"""

import re
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

INPUTS, STREAM = "r0", "r1"
REGISTERS = (*(f"r{number}" for number in range(13)), "lr")
_NARROW_REACH = 128  # of a 16-bit load
_NARROW = re.compile(
    r"ldr r[0-7], \[r[01], #(\d\d?|1[01]\d|12[0-4])]|ldm r[01]!, {(r[0-7],? ?)+}|lsls r[0-7],.*|adds .*"
    r"|(add|cmp) \w+, \w+"
)


class OutOfRegistersError(Exception):
    pass


@dataclass(frozen=True, eq=False)
class Word:
    """What a register holds for a while. With no source, the first instruction that names it fills it."""

    weight: tuple[int, int] | None = None  # a row, and a place among that row's words; it comes from the stream
    input_offset: int | None = None
    is_sum: bool = False  # which takes a high register, since 16-bit instructions reach only the low ones


Instruction = tuple[str, Sequence[Word | str]]  # a template, and its words or fixed registers


def code_bytes(lines: Iterable[str]) -> int:
    return sum(0 if line.endswith(":") else 2 if _NARROW.fullmatch(line) else 4 for line in lines)


def advance(target: str, source: str, count: int) -> list[str]:
    """target = source + count."""
    if target == source in REGISTERS[:8] and 0 < count < 256:
        return [f"adds {target}, #{count}"]
    lines, name = [], "add" if count >= 0 else "sub"
    for suffix, mask in (("w", 0xFFF), (".w", 0xFF000), (".w", 0xFF00000)):
        if abs(count) & mask:
            lines.append(f"{name}{suffix} {target}, {source}, #{abs(count) & mask}")
            source = target
    return lines


class Scheduler:
    """`compact` spends a few cycles to keep loads in their 16-bit forms."""

    def __init__(self, free: Iterable[str], compact: bool) -> None:
        self._free, self._compact = set(free), compact
        self._held: dict[Word | str, str] = {}
        self._lines: list[str] = []
        self._read: list[tuple[int, int]] = []
        self._offset = 0

    def run(self, code: Sequence[Instruction], keep: Sequence[Word] = ()) -> tuple[list[str], list[tuple[int, int]]]:
        """The lines, which leave the stream's pointer past what they read, and the words that they expect there."""
        self._lines, self._read, self._offset = [], [], 0
        last_use = {word: index for index, (_, words) in enumerate(code) for word in words if isinstance(word, Word)}
        waiting = deque(w for w in last_use if w not in self._held and (w.weight or w.input_offset is not None))
        for index, (template, words) in enumerate(code):
            if waiting and waiting[0] in words:
                self._load([waiting.popleft() for _ in range(min(len(waiting), len(self._free)))])
            for word in words:
                if isinstance(word, Word) and word not in self._held:
                    self._take(word)
            if template:
                self._lines.append(template.format(*(self._held.get(word, word) for word in words)))
            ended = {word for word in words if isinstance(word, Word) and last_use[word] == index} - set(keep)
            self._free |= {self._held.pop(word) for word in ended}
        return self._lines + advance(STREAM, STREAM, self._offset), self._read

    def _take(self, word: Word) -> None:
        if not self._free:
            raise OutOfRegistersError
        self._held[word] = (max if word.is_sum else min)(self._free, key=REGISTERS.index)
        self._free.remove(self._held[word])

    def _load(self, words: list[Word]) -> None:
        for word in sorted(words, key=lambda word: word.weight is None):
            self._take(word)
        weights = sorted((REGISTERS.index(self._held[word]), word.weight) for word in words if word.weight)
        registers = [REGISTERS[number] for number, _ in weights]
        inputs = [f"ldr {self._held[w]}, [{INPUTS}, #{w.input_offset}]" for w in words if not w.weight]
        if self._compact and self._offset + 4 * len(weights) > _NARROW_REACH:
            self._lines += advance(STREAM, STREAM, self._offset)
            self._offset = 0
        self._lines += inputs
        if len(weights) > 1 and not self._offset and (not inputs or (self._compact and not self._read)):
            self._lines.append(f"ldm {STREAM}!, {{{', '.join(registers)}}}")
        else:
            self._lines += [f"ldr {r}, [{STREAM}, #{self._offset + 4 * k}]" for k, r in enumerate(registers)]
            self._offset += 4 * len(weights)
        self._read += [weight for _, weight in weights]
