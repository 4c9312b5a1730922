"""The Cortex-M micro-kernel of what lies between integer layers: Decode, Table and Encode, or any run of those.

LLVM spaces its loads out, and they then take two cycles each. Here every stage does a block of values, so that loads
come in runs and no instruction waits for the one before.
"""

from dataclasses import dataclass

import numpy as np

from alula.kernels.microkernel import OUTPUTS
from alula.kernels.placement import Placement
from alula.kernels.program import SEGMENT_BITS, Decode, Encode, Floats, Table, Value
from alula.kernels.schedule import INPUTS, REGISTERS, STREAM, advance

_LINES = "lr"
_BLOCK = 8  # values in s0 to s7, and what they are combined with in s8 to s15
SPOILED = (*REGISTERS[:7], *(f"s{number}" for number in range(2 * _BLOCK)))


@dataclass(frozen=True)
class Conversion:
    source: Value  # which is in memory
    decode: Decode | None
    table: Table | None
    encode: Encode | None

    @staticmethod
    def ending_in(value: Value, placement: Placement) -> "Conversion | None":
        steps: dict[type, Value] = {}
        for kind in (Encode, Table, Decode):
            if isinstance(value, kind) and (not steps or placement.is_fused(value)):
                steps[kind], value = value, value.source
        if not steps or placement.is_fused(value) or value.dtype == "int16":
            return None
        return Conversion(value, *(steps.get(kind) for kind in (Decode, Table, Encode)))  # type: ignore[arg-type]

    @property
    def tables(self) -> dict[str, Floats]:
        arrays = [self.decode.scale] if self.decode else []
        arrays += (
            [array for array in (self.encode.centre, self.encode.fine_scale) if array is not None]
            if self.encode
            else []
        )
        blocks = [array[first : first + _BLOCK] for first in range(0, self.source.size, _BLOCK) for array in arrays]
        tables = {STREAM: np.concatenate(blocks)} if blocks else {}
        return tables | ({_LINES: self.table.lines} if self.table else {})

    @property
    def lines(self) -> list[str]:
        turns, rest = divmod(self.source.size, _BLOCK)
        lines = self._block(_BLOCK) if turns else []
        if turns > 1:
            lines = [*advance("r2", INPUTS, 4 * _BLOCK * turns), "1:", *lines, f"cmp {INPUTS}, r2", "bne 1b"]
        to_line_zero = advance(_LINES, _LINES, self.table.lines.nbytes // 2) if self.table else []
        return to_line_zero + lines + (self._block(rest) if rest else [])

    def _block(self, count: int) -> list[str]:
        values = f"{{s0-s{count - 1}}}"

        def combine(operation: str) -> list[str]:
            load = f"vldm {STREAM}!, {{s{_BLOCK}-s{_BLOCK + count - 1}}}"
            return [load, *(f"{operation}.f32 s{k}, s{k}, s{_BLOCK + k}" for k in range(count))]

        lines = [f"vldm {INPUTS}!, {values}"]
        if self.decode:
            lines += [f"vcvt.f32.s32 s{k}, s{k}" for k in range(count)] + combine("vmul")
        if self.table:
            for first in range(0, count, _BLOCK // 2):
                lines += _look_up(range(first, min(first + _BLOCK // 2, count)), len(self.table.lines))
        if not self.encode:
            return [*lines, f"vstm {OUTPUTS}!, {values}"]
        lines += combine("vsub") if self.encode.centre is not None else []
        lines += combine("vmul") + [f"vcvt.s32.f32 s{k}, s{k}" for k in range(count)]  # saturates; NaN gives zero
        for k in range(0, count, 2):
            lines += [f"vmov r3, s{k}", *[f"vmov r4, s{k + 1}"] * (k + 1 < count), "pkhtb r3, r4, r3, asr #16"]
            store = "str" if k + 1 < count else "strh"
            lines += [f"ssat16 r3, #{self.encode.bits + 1}, r3", f"{store} r3, [{OUTPUTS}], #4"]
        return lines


def _look_up(values: range, segments: int) -> list[str]:
    names = [
        {"x": f"s{k}", "at": f"r{3 + i}", "slope": f"s{_BLOCK + 2 * i}", "intercept": f"s{_BLOCK + 2 * i + 1}"}
        for i, k in enumerate(values)
    ]
    stages = (
        ["vcvt.s32.f32 {slope}, {x}"],
        [
            "vmov {at}, {slope}",
            f"ssat {{at}}, #{segments.bit_length() - 1}, {{at}}, asr #{SEGMENT_BITS}",
            f"add {{at}}, {_LINES}, {{at}}, lsl #3",
        ],
        ["vldr {slope}, [{at}]", "vldr {intercept}, [{at}, #4]"],
        ["vmul.f32 {x}, {slope}, {x}"],
        ["vadd.f32 {x}, {x}, {intercept}"],
    )
    return [line.format(**registers) for stage in stages for registers in names for line in stage]
