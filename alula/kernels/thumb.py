"""The Cortex-M4 micro-kernel of an integer layer, and the order in which it reads its weights.

It uses Winograd's inner product. With activations a and weights w taken four at a time,

    (a0 + w2)(a2 + w0) + (a1 + w3)(a3 + w1) = a·w + (a0 a2 + a1 a3) + (w0 w2 + w1 w3)

The left side is three instructions. The last term is folded into the bias, and the middle one is worked out once for
all rows. Both corrections hold modulo 2**32, so the result is exact whenever the true sum fits.
"""

import numpy as np
from numpy.typing import NDArray

from alula.kernels.layers import ACTIVATION_MAX, TILE, IntegerLayer, Rectify

_GROUPS_PER_PASS = 8  # keeps the inner loop inside the STM32F405's 1 KB instruction cache
_WEIGHTS = ("r4", "r5", "r6", "r7")
_SUMS = ("r8", "r9", "r10", "r11")


def weight_stream(layer: IntegerLayer) -> NDArray[np.int32]:
    """For each tile of four rows: their biases, a word from each row for every four inputs, their multipliers."""
    tiles = len(layer.weight) // TILE
    groups = layer.weight.reshape(len(layer.weight), -1, TILE)
    correction = (groups[..., :2].astype(np.int64) * groups[..., 2:]).sum(axis=(1, 2))
    words = np.ascontiguousarray(groups[..., [2, 0, 3, 1]]).view("<i4").reshape(tiles, TILE, -1)
    parts = [(layer.bias - correction).astype(np.int32), words.transpose(0, 2, 1)]
    if isinstance(layer.finish, Rectify):
        parts.append(layer.finish.multiplier)
    return np.hstack([part.reshape(tiles, -1) for part in parts])


def _activation_products(groups: int) -> list[str]:
    lines = []
    for first in range(0, groups, 2):
        pairs = [_WEIGHTS[2 * k : 2 * k + 2] for k in range(min(2, groups - first))]
        lines += [f"ldr {register}, [r0, #{8 * first + 4 * k}]" for k, register in enumerate(sum(pairs, ()))]
        lines += [f"smlad r12, {low}, {high}, r12" for low, high in pairs]
    return lines


def _multiply_groups(count: int, stream_offset: int) -> list[str]:
    lines = []
    for group in range(count):
        # Loads go back to back, where each after the first takes one cycle.
        lines += [f"ldr r2, [r0, #{8 * group}]", f"ldr r3, [r0, #{8 * group + 4}]"]
        lines += [f"ldr {w}, [r1, #{stream_offset + 16 * group + 4 * row}]" for row, w in enumerate(_WEIGHTS)]
        for w, total in zip(_WEIGHTS, _SUMS, strict=True):
            lines += [f"sxtab16 r12, r2, {w}", f"sxtab16 {w}, r3, {w}, ror #8", f"smlad {total}, r12, {w}, {total}"]
    return lines


def micro_kernel(inputs: int, rectify: bool) -> list[str]:
    """The body of kernel(activations, stream, outputs, outputs_end). Outputs are int16 if rectified, else int32."""
    groups = inputs // TILE
    passes, rest = divmod(groups, _GROUPS_PER_PASS) if groups >= 2 * _GROUPS_PER_PASS else (0, groups)
    stride = 8 * _GROUPS_PER_PASS

    lines = ["push {r4-r11, lr}", "mov r12, #0", *_activation_products(groups), "push {r2, r3, r12}"]
    lines += [f"addw lr, r0, #{passes * stride}", "1:"]
    lines += [f"ldr {total}, [r1, #{4 * row}]" for row, total in enumerate(_SUMS)]
    if passes:
        lines += ["2:", *_multiply_groups(_GROUPS_PER_PASS, 16)]
        lines += [f"adds r1, #{2 * stride}", f"adds r0, #{stride}", "cmp r0, lr", "bne 2b"]
    lines += _multiply_groups(rest, 16)

    consumed = 16 + 16 * rest
    lines += ["ldr r2, [sp]", "ldr r3, [sp, #4]", "ldr r12, [sp, #8]"]
    if rectify:
        lines += [f"ldr {w}, [r1, #{consumed + 4 * row}]" for row, w in enumerate(_WEIGHTS)]
    size = 2 if rectify else 4
    for row, (w, total) in enumerate(zip(_WEIGHTS, _SUMS, strict=True)):
        lines.append(f"sub {total}, r12")
        if rectify:
            lines += [f"smmulr {w}, {total}, {w}", f"usat {w}, #{ACTIVATION_MAX.bit_length()}, {w}"]
        lines.append(f"strh {w}, [r2, #{size * row}]" if rectify else f"str {total}, [r2, #{size * row}]")
    if passes:
        lines.append(f"subw r0, r0, #{passes * stride}")
    lines += [f"addw r1, r1, #{consumed + 16 * rectify}", f"adds r2, #{size * TILE}", "str r2, [sp]"]
    return [*lines, "cmp r2, r3", "bne 1b", "add sp, #12", "pop {r4-r11, pc}"]
