"""The Cortex-M micro-kernels of an integer layer, and the order in which they read its weights.

A word of four 8-bit weights takes three instructions. Overlapped weights are multiplied where they lie, then shifted by
a byte and multiplied again. Plain ones go through Winograd's inner product,

    (a0 + w2)(a2 + w0) + (a1 + w3)(a3 + w1) = a·w + (a0 a2 + a1 a3) + (w0 w2 + w1 w3)

whose last term is folded into the bias, and whose middle one is worked out once for all rows. Both corrections hold
modulo 2**32, so the result is exact whenever the true sum fits. 16-bit weights go two to a word, as do the last one or
two columns of an 8-bit layer.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from alula.kernels.program import OVERLAP_ORDER, PAIRED_SHIFT, IntegerDense
from alula.kernels.schedule import (
    INPUTS,
    REGISTERS,
    STREAM,
    Instruction,
    OutOfRegistersError,
    Scheduler,
    Word,
    advance,
    code_bytes,
)

OUTPUTS = "r12"
PARKING = {"outputs": "s0", "correction": "s1", "end": "s2"}  # for what finds no register
CACHE_BYTES, LINE_BYTES = 1024, 16  # the STM32F405's instruction cache. A longer loop would miss on every line.


class Shape(NamedTuple):
    """All of a layer that its code depends on."""

    rows: int
    columns: int
    method: Literal["overlapped", "winograd", "pairs"]
    sum_words: int
    shift: int
    limits: tuple[int, int]

    @staticmethod
    def of(layer: IntegerDense) -> "Shape":
        plain = layer.weight.dtype == "int16" or layer.source.size < 3
        method: Literal["overlapped", "winograd", "pairs"]
        method = "pairs" if plain else "overlapped" if layer.overlapped else "winograd"
        return Shape(layer.size, layer.source.size, method, 1 + (layer.worst_sum >= 2**31), layer.shift, layer.limits)

    @property
    def group_words(self) -> int:
        """Of activations, that one word of weights is multiplied by."""
        return 1 if self.method == "pairs" else 2

    @property
    def input_words(self) -> int:
        return -(-self.columns // 2)

    @property
    def groups(self) -> int:
        """Whole ones, which a loop can repeat."""
        return self.columns // 2 if self.method == "pairs" else self.input_words // 2


@dataclass(frozen=True)
class Tiling:
    rows: int  # summed side by side, so that they share each load of activations
    tiles: int = 1  # in one turn of the outer loop
    groups: int = 0  # in one turn of the inner loop; with none, a tile is straight code
    resident: bool = False  # the activations stay in registers throughout
    compact: bool = False


class MicroKernel:
    """`lines` expect pointers in INPUTS, STREAM and OUTPUTS, and overwrite every register."""

    def __init__(self, shape: Shape, tiling: Tiling) -> None:
        self._shape, self._tiling = shape, tiling
        stride = tiling.rows * tiling.tiles
        turns = shape.rows // stride if shape.rows >= 2 * stride else 0
        self._assign_registers(loops=bool(turns))
        body, order = self._straight(range(stride)) if turns else ([], np.zeros((0, 2), int))
        tail, last = self._straight(range(turns * stride, shape.rows))
        self._order = np.vstack([*(order + np.array([stride * turn, 0]) for turn in range(turns)), last])

        self.lines = self._correction() if shape.method == "winograd" else []
        if "outputs" not in self._pinned:
            self.lines.append(f"vmov {PARKING['outputs']}, {OUTPUTS}")
        if turns:
            end = self._pinned.get("end", "r2")
            self.lines += advance(end, STREAM, 4 * len(order) * turns)
            if "end" not in self._pinned:
                end = min(self._free, key=REGISTERS.index)
                self.lines.append(f"vmov {PARKING['end']}, r2")
                body.append(f"vmov {end}, {PARKING['end']}")
            body = ["1:", *body, f"cmp {STREAM}, {end}", "bne 1b"]
        if tiling.groups:
            stop = 4 * shape.group_words * tiling.groups * (shape.groups // tiling.groups)
            self.lines += advance(self._pinned["stop"], INPUTS, stop)
        self.lines += [f"ldr {r}, [{INPUTS}, #{4 * k}]" for k, r in reversed(list(enumerate(self._resident)))]
        if tail and tail[-1].startswith(f"subw {INPUTS}"):
            tail.pop()  # no tile follows, to need the activations again
        self.lines += [f".balign {LINE_BYTES}"] * (code_bytes(body) > CACHE_BYTES - LINE_BYTES) + body + tail
        self.fits = max(code_bytes(body), code_bytes(tail)) <= CACHE_BYTES

    def _assign_registers(self, loops: bool) -> None:
        shape, tiling = self._shape, self._tiling
        free = [register for register in REGISTERS if register not in (INPUTS, STREAM, OUTPUTS)]
        winograd = shape.method == "winograd"
        self._pinned = {use: free.pop() for use in ["scratch"] * winograd + ["stop"] * bool(tiling.groups)}
        needed = 3 if tiling.resident else tiling.rows * (1 + shape.sum_words) + shape.group_words
        held = shape.input_words - 1 if tiling.resident else 0  # the first word replaces their pointer
        if len(free) - held >= needed:
            self._pinned["outputs"] = OUTPUTS
        else:
            free.append(OUTPUTS)
        for use in ["correction"] * winograd + ["end"] * loops:
            if len(free) - held > needed + tiling.resident:
                self._pinned[use] = free.pop()
        self._resident = [INPUTS, *(free.pop() for _ in range(held))] if tiling.resident else []
        self._free = free

    def _correction(self) -> list[str]:
        """Minus the sum of the activations' products."""

        def products(groups: int) -> list[str]:
            lines = []
            for first in range(0, groups, 4):
                words = REGISTERS[4 : 4 + 2 * min(4, groups - first)]
                lines.append(f"ldm r2!, {{{', '.join(words)}}}")
                lines += [f"smlad r3, {low}, {high}, r3" for low, high in zip(words[::2], words[1::2], strict=True)]
            return lines

        turns, rest = divmod(self._shape.groups, 16) if self._shape.groups >= 32 else (0, self._shape.groups)
        loop = [f"movw lr, #{turns}", "3:", *products(16), "subs lr, #1", "bne 3b"] if turns else []
        lines = [f"mov r2, {INPUTS}", "movs r3, #0", *loop, *products(rest)]
        if "correction" in self._pinned:
            return [*lines, f"rsb {self._pinned['correction']}, r3, #0"]
        return [*lines, "negs r3, r3", f"vmov {PARKING['correction']}, r3"]

    def _straight(self, rows: range) -> tuple[list[str], NDArray[np.int64]]:
        """The code for these rows, and the row and place of each word that it reads."""
        shape, tiling = self._shape, self._tiling
        scheduler, lines, order = Scheduler(self._free, tiling.compact), list[str](), list[tuple[int, int]]()
        code: list[Instruction] = []
        turns = shape.groups // tiling.groups if tiling.groups else 0
        stride = 4 * shape.group_words * tiling.groups
        for first in rows[:: tiling.rows]:
            tile = range(first, min(first + tiling.rows, rows.stop))
            sums = {row: [Word((row, k), is_sum=True) for k in range(shape.sum_words)] for row in tile}
            if turns:
                kept = [word for words in sums.values() for word in words]
                head, biases = scheduler.run([*code, ("", kept)], kept)
                loop, weights = scheduler.run(self._multiply(sums, range(tiling.groups)), kept)
                lines += [*head, "2:", *loop, *advance(INPUTS, INPUTS, stride)]
                lines += [f"cmp {INPUTS}, {self._pinned['stop']}", "bne 2b"]
                order += biases + [(row, k + turn * tiling.groups) for turn in range(turns) for row, k in weights]
                code = []
            code += self._multiply(sums, range(turns * tiling.groups, -(-shape.input_words // shape.group_words)))
            code += self._finish(list(sums.values()))
            if turns:
                rest, weights = scheduler.run(code)
                lines, order, code = lines + rest + advance(INPUTS, INPUTS, -turns * stride), order + weights, []
        rest, weights = scheduler.run(code)
        return lines + rest, np.array(order + weights, int).reshape(-1, 2)

    def _multiply(self, sums: dict[int, list[Word]], groups: range) -> list[Instruction]:
        shape, code = self._shape, list[Instruction]()
        passed = groups.start * shape.group_words  # by the activations' pointer
        for group in groups:
            words = range(shape.input_words)[group * shape.group_words : (group + 1) * shape.group_words]
            a = [self._resident[k] if self._resident else Word(input_offset=4 * (k - passed)) for k in words]
            if len(a) == 1 and 2 * words.stop > shape.columns:
                code += self._multiply_last_column(sums, a[0], shape.sum_words + group)
                continue
            for row, total in sums.items():
                w = Word((row, shape.sum_words + group))
                add = "smlad {0}, {1}, {2}, {0}" if len(total) == 1 else "smlald {0}, {1}, {2}, {3}"
                if len(a) == 1:
                    code.append((add, (*total, *a, w)))
                elif shape.method == "overlapped":
                    code += [(add, (*total, a[1], w)), ("lsls {0}, {0}, #8", (w,)), (add, (*total, a[0], w))]
                else:
                    scratch = self._pinned["scratch"]
                    code += [("", (*total, *a, w)), ("sxtab16 {0}, {1}, {2}", (scratch, a[0], w))]
                    code += [("sxtab16 {0}, {1}, {0}, ror #8", (w, a[1])), (add, (*total, scratch, w))]
        return code

    def _multiply_last_column(self, sums: dict[int, list[Word]], a: Word | str, place: int) -> list[Instruction]:
        """Where it has no partner, a row's word holds the next row's weight too."""
        name, operands = (
            ("smlab", "{0}, {1}, {2}, {0}") if self._shape.sum_words == 1 else ("smlalb", "{0}, {1}, {2}, {3}")
        )
        words = [Word((row, place)) for row in list(sums)[::2]]
        return [
            (f"{name}{'bt'[k % 2]} {operands}", (*total, a, words[k // 2])) for k, total in enumerate(sums.values())
        ]

    def _finish(self, sums: Sequence[Sequence[Word]]) -> list[Instruction]:
        shape, code = self._shape, list[Instruction]()

        def fetch(use: str, register: Word | str) -> Word | str:
            if use not in self._pinned:
                code.append((f"vmov {{0}}, {PARKING[use]}", (register,)))
            return self._pinned.get(use, register)

        outputs, (low, high), shift = fetch("outputs", Word()), shape.limits, shape.shift
        if shape.method == "winograd":
            correction = fetch("correction", self._pinned["scratch"])
            code += [("add {0}, {1}", (total, correction)) for (total,) in sums]
        if shape.sum_words == 2:
            narrow = f"lsr {{0}}, {{0}}, #{shift}", f"orr {{0}}, {{0}}, {{1}}, lsl #{32 - shift}"
            code, shift = code + [(line, halves) for halves in sums for line in narrow], 0
        totals, saturate, bits = [words[0] for words in sums], "ssat" if low else "usat", (high - low).bit_length()
        if bits == 32:
            ending = [f"asr {{0}}, {{0}}, #{shift}"] * bool(shift) + ["str {0}, [{1}], #4"]
        else:
            ending = [f"{saturate} {{0}}, #{bits}, {{0}}" + f", asr #{shift}" * bool(shift), "strh {0}, [{1}], #2"]
            paired = "pkhtb {0}, {1}, {0}, asr #16", f"{saturate}16 {{0}}, #{bits}, {{0}}", "str {0}, [{2}], #4"
            while shift == PAIRED_SHIFT and self._tiling.rows % 2 == 0 and len(totals) > 1:
                first, second, *totals = totals
                code += [(line, (first, second, outputs)) for line in paired]
        code += [(line, (total, outputs)) for total in totals for line in ending]
        return code + [(f"vmov {PARKING['outputs']}, {{0}}", (outputs,))] * isinstance(outputs, Word)

    def stream(self, layer: IntegerDense) -> NDArray[np.int32]:
        shape = self._shape

        def padded(weight: NDArray[np.integer], multiple: int) -> NDArray[np.integer]:
            return np.pad(weight, ((0, 0), (0, -weight.shape[1] % multiple)))

        in_fours = 0 if shape.method == "pairs" else 4 * shape.groups
        fours = padded(layer.weight[:, :in_fours], 4).astype("i1").reshape(shape.rows, -1, 4)
        pairs, bias = padded(layer.coefficients[:, in_fours:], 2).astype("<i2"), layer.bias
        if shape.columns > in_fours and shape.columns % 2:
            pairs[:-1, -1] = pairs[1:, -2]
        if shape.method == "winograd":
            bias = bias - (fours[..., :2].astype(np.int64) * fours[..., 2:]).sum(axis=(1, 2))
        order = (2, 0, 3, 1) if shape.method == "winograd" else OVERLAP_ORDER
        parts = bias.astype(f"<i{4 * shape.sum_words}"), fours[..., order], pairs
        words = np.hstack([np.frombuffer(part.tobytes(), "<i4").reshape(shape.rows, -1) for part in parts])
        return words[self._order[:, 0], self._order[:, 1]]


def tilings(shape: Shape) -> Iterator[Tiling]:
    """Those worth trying, in a fixed order. Each has enough registers and fits the cache."""
    heights = sorted({min(rows, shape.rows) for rows in ((4, 5) if shape.sum_words == 1 else (2, 3))})
    unrolled = [tiles for tiles in (1, 2, 4, 8, 16) if tiles * shape.groups <= 80]
    turns = sorted({groups for groups in (4, 8, 12, 16, 24, 32, shape.groups // 2) if 4 <= groups <= 32})
    found = [Tiling(rows, tiles) for rows, tiles in product(heights, unrolled) if rows * tiles <= shape.rows]
    found += [Tiling(rows, groups=groups) for rows, groups in product(heights, turns) if 2 * groups <= shape.groups]
    if shape.input_words <= 9:
        found += [Tiling(1, tiles, resident=True) for tiles in unrolled if tiles <= shape.rows]
    for tiling in found:
        with suppress(OutOfRegistersError):
            forms = tiling, replace(tiling, compact=True)
            yield from next(([form] for form in forms if MicroKernel(shape, form).fits), [])
