"""On random programs and extreme inputs, the emulated Cortex-M, the host's C and NumPy give the same bits."""

import re
import subprocess
import sys
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import onnx_mlp
from programs import build, cycle_budget, floats, integer_dense, mlp, on_host, on_reference, on_target, same_bits
from scipy.special import expit
from unicorn import arm_const

from alula.compile.compiler import compile_policy
from alula.compile.cycles import Profiler
from alula.compile.emit import _MICROCONTROLLERS
from alula.compile.stack import stack_bound
from alula.compile.tuning import choose_tilings, link_alone
from alula.errors import CheckFailedError
from alula.firmware_bridge.module import C_DIRECTORY
from alula.kernels import clamp, lookup, sqrt, tanh, trace, where
from alula.kernels.matrix import candidates
from alula.kernels.microkernel import CACHE_BYTES, LINE_BYTES
from alula.kernels.network import network_function
from alula.kernels.program import (
    Concat,
    Constant,
    Decode,
    Encode,
    FloatDense,
    Input,
    IntegerDense,
    Map,
    Program,
    Slice,
    Sum,
    overlap,
    tabulate,
)
from alula.kernels.reference import evaluate
from alula.kernels.tir import CORTEX_M4
from alula.toolchain import zig

ESTIMATOR = Path(__file__).parents[2] / "shared" / "tools" / "m4_cycles.py"
METHODS = ("winograd", "overlapped", "pairs")
EXTREMES = (np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, 3e38, -3e38, 1e6, -1e6, 1.0)
FUNCTIONS = {
    "tanh": np.tanh,
    "sigmoid": expit,
    "elu": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    "silu": lambda x: x * expit(x),
}
LAWS = (
    lambda a, b: a + b,
    lambda a, b: (1 - a) * b + 0.3 * a,
    lambda a, b: where(a > 0, a, 0.1 * b),
    lambda a, b: a / sqrt(b * b + 1e-2),
    lambda a, b: tanh(a) - clamp(b, -1.0, 1.0),
    lambda a, b: lookup([0.5, -1.0, 2.0], a) * b,
    lambda a, b: a,
    lambda a, b: 0 * a + 2,
)


def random_program(seed):
    rng = np.random.default_rng(seed)
    observation, memory = Input("observation", int(rng.integers(1, 40))), Input("memory", int(rng.integers(1, 20)))
    pool = [observation, memory] if seed % 3 else [observation]

    def pick(items):
        return items[rng.integers(len(items))]

    def width():
        return int(rng.integers(1, pick((6, 20, 80))))

    def resized(value, size):
        value = value if value.size >= size else Concat((value,) * -(-size // value.size))
        start = int(rng.integers(value.size - size + 1))
        return value if value.size == size else Slice(value, start, start + size)

    def integers(x):
        bits = int(rng.integers(8, 15))
        centre = pick((None, floats(rng, x.size)))
        x = Encode(x, floats(rng, x.size, scale=2**bits / 2), centre, bits)
        for _ in range(rng.integers(3)):
            y = integer_dense(rng, x, width(), pick(METHODS), pick(("rectified", "activations")), bits)
            x = pick((y, y, Concat((x, y)), resized(y, width())))
        if rng.random() < 0.8:
            x = integer_dense(rng, x, width(), pick(METHODS))
        return Decode(
            x, floats(rng, x.size, scale=30 * 2**x.shift / x.worst_sum if x.dtype == "int32" else 4 / 2**bits)
        )

    def law(a):
        b = pick((pick(pool), a, Sum(a), Constant(floats(rng, a.size)), Constant(floats(rng, 1))))
        chosen = pick(LAWS)
        graph = trace(lambda a, b: {"y": chosen(a, b)}, a=0.0, b=0.0)
        return Map(graph, {"a": a, "b": b if b.size == 1 else resized(b, a.size)})

    def float_dense(x):
        rows = width()
        return FloatDense(x, floats(rng, rows, x.size, scale=x.size**-0.5), floats(rng, rows))

    def table(x):
        return tabulate(x, pick(list(FUNCTIONS.values())), segments=pick((2, 64, 256)))

    def gates(x):
        x = resized(x, 2 * (half := width()))
        return Map(
            trace(lambda a, b: {"y": a * b}, a=0.0, b=0.0),
            {"a": table(Slice(x, 0, half)), "b": Slice(x, half, 2 * half)},
        )

    steps = (
        integers,
        integers,
        law,
        law,
        float_dense,
        table,
        gates,
        lambda x: table(integers(x)),
        lambda x: Concat((x, pick(pool))),
    )
    for _ in range(rng.integers(1, 12)):
        pool.append(pick(steps)(pool[-1] if rng.random() < 0.8 else pick(pool)))
    action = pick((pool[-1], Concat((pool[-1], pick(pool)))))
    if not seed % 3:
        return Program(observation, action)
    return Program(observation, action, memory, resized(pick((action, pick(pool))), memory.size))


def hostile(rng, size, rows=12):
    """Ordinary rows, huge ones, and ones with a few extreme values or nothing else."""
    values = floats(rng, rows, size) * np.resize(np.float32([1, 1, 100, 1e8]), (rows, 1))
    extreme = rng.random((rows, size)) < np.linspace(-1, 1, rows)[:, None]
    return np.where(extreme, rng.choice(np.float32(EXTREMES), (rows, size)), values)


def check_all_forms(seed, directory, target=CORTEX_M4):
    program, rng = random_program(seed), np.random.default_rng(seed)
    inputs = hostile(rng, program.observation.size), hostile(rng, program.memory_size)
    elf = build(program, directory, target)
    expected = on_reference(program, *inputs)
    for found in (on_host(program, *inputs), on_target(elf, program, *inputs)):
        assert same_bits(found[0], expected[0])
        assert same_bits(found[1], expected[1])
    assert np.isfinite(expected[0][0]).all()
    *_, call = on_target(elf, program, *(rows[:1] for rows in inputs), by_block=False)
    assert call.stack_bytes == stack_bound(elf, ["policy"])


@pytest.mark.parametrize("seed", [*range(7), 22])
def test_random_programs_give_the_same_bits_everywhere(seed, tmp_path):
    check_all_forms(seed, tmp_path)


@pytest.mark.slow
def test_many_more_random_programs(tmp_path):
    for seed in range(8, 120):
        check_all_forms(seed, tmp_path)


@pytest.mark.slow
def test_random_programs_on_a_cortex_m7(tmp_path, monkeypatch):
    monkeypatch.setattr(arm_const, "UC_CPU_ARM_CORTEX_M4", arm_const.UC_CPU_ARM_CORTEX_M7)
    for seed in range(20):
        check_all_forms(seed, tmp_path, _MICROCONTROLLERS["cortex-m7"])


def longest_loop_lines(elf):
    """Lines of the instruction cache, by the jumps backwards in a run."""
    target = Profiler(elf, by_block=True)
    target.call("policy", target.allocate(bytes(0x4000)), target.allocate(bytes(0x4000)), 0)
    jumps = {(at + size - 1, to) for (at, size), (to, _) in pairwise(target._trace) if to <= at}
    return max(end // LINE_BYTES - start // LINE_BYTES + 1 for end, start in jumps)


@pytest.mark.parametrize("method", METHODS)
def test_every_candidate_is_exact_at_the_worst_inputs_and_fits_the_cache(method, tmp_path):
    rng, observation = np.random.default_rng(0), Input("observation", 135)
    x, tilings, results = (
        Encode(observation, np.full(135, 1e6, np.float32), bits=12 if method == "overlapped" else 14),
        {},
        [],
    )
    for columns, rows, result in (
        (1, 9, "sums"),
        (6, 5, "sums"),
        (17, 9, "rectified"),
        (15, 37, "activations"),
        (64, 11, "rectified"),
        (135, 11, "sums"),
    ):
        layer = integer_dense(rng, Slice(x, 0, columns), rows, method, result)
        layer = replace(layer, shift=16) if result != "sums" else layer
        for tiling in candidates(layer):
            results.append(Decode(copy := replace(layer), np.ones(rows, np.float32)))
            tilings[copy] = tiling
    program = Program(observation, Concat(tuple(results)))
    elf = link_alone(network_function("policy", program, CORTEX_M4, tilings), tmp_path)
    signs = np.sign(layer.coefficients[:3]).astype(np.float32)  # these drive a row's sum as far as it can go
    inputs = np.vstack([signs, -signs, floats(rng, 2, 135, scale=1e-3)]), np.zeros((8, 0), np.float32)
    assert same_bits(on_target(elf, program, *inputs)[0], on_reference(program, *inputs)[0])
    assert longest_loop_lines(elf) <= CACHE_BYTES // LINE_BYTES


@pytest.mark.parametrize("method", METHODS)
def test_growing_inputs_saturate_and_never_wrap(method, tmp_path):
    observation, overlapped = Input("observation", 7), method == "overlapped"
    weight = np.full((2, 7), 32767, np.int16) if method == "pairs" else np.full((2, 7), 127, np.int8)
    weight[1] *= -1
    x = Encode(observation, np.ones(7, np.float32), bits=12 if overlapped else 14)
    layer = IntegerDense(x, weight, np.zeros(2, np.int64), 3, "activations", overlapped=overlapped)
    program = Program(observation, Decode(layer, np.ones(2, np.float32)))
    sizes = np.float32([*np.geomspace(0.1, 3e38, 60), np.inf])
    ramp = np.concatenate([-sizes[::-1], sizes])[:, None].repeat(7, axis=1)
    actions, *_ = on_target(build(program, tmp_path), program, ramp, np.zeros((len(ramp), 0), np.float32))
    assert (np.diff(actions * [1, -1], axis=0) >= 0).all()
    assert actions[[0, -1]].tolist() == [[-(2**14), 2**14 - 1], [2**14 - 1, -(2**14)]]


def test_a_layer_whose_sum_could_overflow_is_refused():
    x = Encode(Input("observation", 1033), np.ones(1033, np.float32))
    IntegerDense(Slice(x, 0, 1032), np.full((1, 1032), 127, np.int8), np.zeros(1, np.int64))
    with pytest.raises(ValueError, match="overflow"):
        IntegerDense(x, np.full((1, 1033), 127, np.int8), np.zeros(1, np.int64))


def test_overlapped_weights_are_the_halves_of_their_word():
    weight = np.random.default_rng(0).integers(-128, 128, (50, 4)).astype(np.int8)
    word = weight[:, [0, 2, 1, 3]].copy().view("<u4")
    np.testing.assert_array_equal(overlap(weight), np.hstack([word << 8, word]).view("<i2"))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_table_follows_its_function_far_beyond_its_reach(name):
    observation, x = Input("observation", 1), np.linspace(-100, 100, 40_001, dtype=np.float32)[:, None]
    table = tabulate(observation, FUNCTIONS[name])
    error = np.abs(evaluate(Program(observation, table), x)[table] - FUNCTIONS[name](x.astype(float)))
    assert error.max() < (3e-3 if name == "silu" else 5e-4)


def cycles_of(program, directory):
    inputs = floats(np.random.default_rng(0), 1, program.observation.size), np.zeros((1, 0), np.float32)
    return on_target(build(program, directory), program, *inputs)[2].cycles


@pytest.mark.parametrize(
    ("widths", "method", "table"),
    [
        ((500, 4), "winograd", False),
        ((4, 500, 1), "winograd", True),
        ((4,) * 30, "winograd", True),
        ((45, 253, 131, 7), "winograd", False),
        ((48, 256, 128, 12), "pairs", False),
    ],
)
def test_awkward_shapes_keep_to_the_budget(widths, method, table, tmp_path):
    assert cycles_of(mlp(widths, method, table, centred=True), tmp_path) <= cycle_budget(widths, table)


@pytest.mark.parametrize("method", METHODS)
def test_cycles_are_those_of_the_independent_estimator(method, tmp_path):
    if not ESTIMATOR.exists():
        pytest.skip("the shared estimator is absent")
    cycles = cycles_of(mlp((16, 30, 70, 4), method, table=method == "pairs", bits=12), tmp_path)
    assert int(subprocess.check_output([sys.executable, ESTIMATOR, tmp_path / "alone.elf", "policy"])) == cycles


def test_the_reference_network_compiles_to_7000_cycles_which_its_layers_add_up_to(tmp_path):
    onnx.save(onnx_mlp((16, 64, 64, 4)), tmp_path / "net.onnx")
    np.save(tmp_path / "samples.npy", floats(np.random.default_rng(0), 2000, 16))
    manifest = compile_policy(tmp_path / "net.onnx", tmp_path / "module", calibration=tmp_path / "samples.npy")
    cycles = [layer.cycles for layer in manifest.layers]
    assert sum(cycles) == manifest.costs.policy_cycles <= 7000
    assert all(1 < count / products < 1.7 for count, products in zip(cycles, (1024, 4096, 256), strict=True))


def test_the_choice_of_kernels_does_not_depend_on_what_was_compiled_before(monkeypatch):
    program, choices = mlp((13, 30, 50, 3)), []
    for earlier in ((), (13, 30, 7)):
        monkeypatch.setattr("alula.compile.tuning._chosen", {})
        if earlier:
            choose_tilings(mlp(earlier))
        choices.append(choose_tilings(program))
    assert choices[0] == choices[1]


def firmware(source, directory):
    (directory / "code.c").write_text("#define APART __attribute__((noinline))\n" + source)
    zig("cc", "-target", "thumb-freestanding-eabihf", "-mcpu=cortex_m4+vfp4d16sp", "-Os", "-c", "code.c", cwd=directory)
    zig("ld.lld", "-T", C_DIRECTORY / "stm32f405.ld", "--entry=entry", "code.o", "-o", "code.elf", cwd=directory)
    return directory / "code.elf"


def test_the_stack_bound_covers_a_path_that_a_run_misses(tmp_path):
    elf = firmware(
        """APART float deep(int n) { volatile float x[1500]; x[n] = 1; return x[0]; }
        APART float middle(int n, float a) { return n ? deep(n) * a + deep(n + 1) : a; }
        int entry(int n) { volatile int x[9]; x[n] = middle(n, n + 2); return x[0]; }""",
        tmp_path,
    )
    shallow, deep = (Profiler(elf).call("entry", n).stack_bytes for n in (0, 1))
    assert shallow < 200 < 6000 < deep == stack_bound(elf, ["entry"])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("APART int entry(int n) { return n < 2 ? n : entry(n - 1) / entry(n - 2); }", "can call itself"),
        ("int entry(int (*f)(void)) { return f() + 1; }", "blx"),
        ("int entry(int n) { volatile int x[n]; x[0] = 1; return x[n - 1]; }", " sp, "),
    ],
)
def test_a_stack_without_a_bound_is_refused(source, message, tmp_path):
    with pytest.raises(CheckFailedError, match=re.escape(message)):
        stack_bound(firmware(source, tmp_path), ["entry"])
