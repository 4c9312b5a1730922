"""Programs with random weights, and the three forms in which one runs."""

import ctypes
from itertools import pairwise

import numpy as np

from alula.compile.cycles import Profiler
from alula.compile.tuning import link_alone, tuned_network
from alula.firmware_bridge.module import C_DIRECTORY
from alula.kernels.program import Decode, Encode, Input, IntegerDense, Program, overlap, tabulate, worst_sums
from alula.kernels.reference import evaluate
from alula.kernels.tir import C_SOURCE, CORTEX_M4
from alula.toolchain import FLIGHT_C_FLAGS, host_library


def floats(rng, *shape, scale=1.0):
    return (scale * rng.normal(size=shape)).astype(np.float32)


def integer_dense(rng, source, rows, method="winograd", result="sums", bits=14):
    """Its weights are as large as its sums allow, and its shift makes some results saturate."""
    dtype, overlapped = np.int16 if method == "pairs" else np.int8, method == "overlapped"
    ends = np.iinfo(dtype)
    weight = rng.integers(ends.min, ends.max + 1, (rows, source.size))
    weight = np.where(rng.random(weight.shape) < 0.1, rng.choice([ends.min, ends.max], weight.shape), weight)
    typical = source.limits[1] * (2**7 if method == "winograd" else 2**15) * source.size**0.5 / 8
    bias = rng.normal(0, min(typical, 2**28), rows).astype(np.int64)
    while method != "pairs":
        over = worst_sums(overlap(weight) if overlapped else weight, bias, source.limits) >= 2**31
        if not over.any():
            break
        weight[over] = np.trunc(weight[over] * (rng.random(weight[over].shape) < 0.9) * 0.9)
    least = int(np.log2(worst_sums(weight, bias, source.limits).max() / 2**30).clip(0)) * (method == "pairs")
    shift = least if result == "sums" else max(least, int(np.log2(typical)) - bits)
    return IntegerDense(source, weight.astype(dtype), bias, shift, result, bits, overlapped)


def mlp(widths, method="winograd", table=False, centred=False, bits=14):
    rng, observation = np.random.default_rng(0), Input("observation", widths[0])
    centre = floats(rng, widths[0]) if centred else None
    x = Encode(observation, floats(rng, widths[0], scale=2**bits / 4), centre, bits)
    for index, (_, rows) in enumerate(pairwise(widths), start=2):
        last = index == len(widths)
        x = integer_dense(rng, x, rows, method, "sums" if table or last else "rectified", bits)
        if table or last:
            x = Decode(x, floats(rng, rows, scale=2**x.shift * 30 / x.worst_sum))
        if table and not last:
            x = Encode(tabulate(x, np.tanh), floats(rng, rows, scale=2**bits), bits=bits)
    return Program(observation, x)


def on_reference(program, observations, memory):
    found = evaluate(program, observations, memory)
    return found[program.action], found[program.next_memory] if program.memory else memory


def on_host(program, observations, memory, flags=()):
    source = (C_DIRECTORY / "prelude.c").read_text().replace('"alula_module.h"', "<stdint.h>")
    source += tuned_network("policy", program, C_SOURCE).c_source()

    def write(scratch):
        (scratch / "policy.c").write_text(source)
        return [*FLIGHT_C_FLAGS, "-Wextra", "-pedantic", *flags, "policy.c"]

    policy = host_library([source, *flags], write).policy
    actions, memory = np.zeros((len(observations), program.action.size), np.float32), memory.copy()
    for rows in zip(observations, actions, memory, strict=True):
        policy(*(ctypes.c_void_p(row.ctypes.data) for row in rows))
    return actions, memory


def on_target(elf, program, observations, memory, by_block=True):
    """Also gives the last call. The stack starts dirty, and nothing may be written beside the results."""
    target, results, guard = Profiler(elf, by_block), [], b"\x5a" * 8
    target.cpu.mem_write(0x20018000, b"\x7f" * 0x8000)
    for observation, state in zip(observations, memory, strict=True):
        contents = bytes(4 * program.action.size), state.tobytes()
        addresses = [target.allocate(guard + content + guard) for content in contents]
        call = target.call("policy", target.allocate(observation.tobytes()), *(at + 8 for at in addresses))
        found = [target.cpu.mem_read(at, len(content) + 16) for at, content in zip(addresses, contents, strict=True)]
        assert all(block[:8] == block[-8:] == guard for block in found)
        results.append([np.frombuffer(block[8:-8], np.float32) for block in found])
    return *(np.array(column) for column in zip(*results, strict=True)), call


def build(program, directory, target=CORTEX_M4):
    return link_alone(tuned_network("policy", program, target), directory)


def same_bits(first, second):
    """Processors differ in which NaN they make."""
    a, b = (np.where(np.isnan(x), np.float32("nan"), x).view(np.uint32) for x in (first, second))
    return np.array_equal(a, b)


def cycle_budget(widths, table=False):
    whole = [width + -width % 4 for width in widths]
    neurons = (32 if table else 12) * sum(widths[1:-1]) + 12 * widths[-1]
    return 1.4 * sum(a * b for a, b in pairwise(whole)) + neurons + 10 * (widths[0] + widths[-1])
