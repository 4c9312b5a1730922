"""Properties of the whole compiler, over random graphs, weights and inputs."""

from functools import partial

import numpy as np
import onnx
import pytest
from helpers import onnx_mlp
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx.helper import make_node

from alula import load_module
from alula.compile.accuracy import Error, Policy, actions_of, onnxruntime_actions
from alula.compile.calibration import calibrate, load_calibration
from alula.compile.compiler import compile_policy
from alula.compile.cycles import Profiler
from alula.compile.fit import fit
from alula.compile.onnx_ports import find_ports
from alula.compile.onnx_reader import read_network
from alula.compile.quantise import quantise
from alula.kernels.program import IntegerDense
from alula.kernels.reference import evaluate

SEEDS = st.integers(0, 2**32 - 1)
ACTIVATIONS = "Relu", "Relu", "LeakyRelu", "Elu", "Tanh", "Sigmoid", "Softplus", "Silu", "Clip", "Identity"


class RandomGraph:
    """Each block reads the latest value, and perhaps earlier ones. Values are (name, width)."""

    def __init__(self, seed, recurrent):
        self.rng, self.nodes, self.constants, self.states = np.random.default_rng(seed), [], {}, []
        self.values = [("x", self.width())]
        blocks = [self.dense, self.dense, self.normalise, self.layer_norm, self.cut, self.join, self.skip, self.shuffle]
        chosen = [*self.rng.choice(blocks, self.rng.integers(1, 7)), *[self.cell] * recurrent]
        for block in [*self.rng.permutation(chosen), self.dense]:
            self.values.append(block(*self.values[-1]))

    def width(self):
        return int(self.rng.integers(3, 38))

    def node(self, op, *operands, outputs=1, **attributes):
        names = [x if isinstance(x, str) else f"k{len(self.nodes)}_{k}" for k, x in enumerate(operands)]
        self.constants |= {name: np.asarray(x) for name, x in zip(names, operands, strict=True) if name is not x}
        results = [f"v{len(self.nodes)}_{k}" for k in range(outputs)]
        self.nodes.append(make_node(op, names, results, **attributes))
        return results[0] if outputs == 1 else results

    def weights(self, *shape):
        return self.rng.normal(size=shape) / np.sqrt(shape[-1])

    def dense(self, x, width, outputs=None):
        weight, activation = self.weights(outputs or self.width(), width), self.rng.choice(ACTIVATIONS)
        if self.rng.integers(2):
            x = self.node("Gemm", x, weight, self.weights(len(weight)), transB=1, alpha=0.8, beta=0.5)
        else:
            x = self.node("Add", self.weights(len(weight)), self.node("MatMul", x, weight.T))
        if activation == "Silu":
            return self.node("Mul", x, self.node("Sigmoid", x)), len(weight)
        return self.node(activation, x, *[-0.7, 1.5] * (activation == "Clip")), len(weight)

    def normalise(self, x, width):
        return self.node("Div", self.node("Sub", x, self.weights(width)), self.rng.uniform(0.3, 3, width)), width

    def layer_norm(self, x, width):
        return self.node("LayerNormalization", x, 1 + self.weights(width), self.weights(width), epsilon=0.01), width

    def cut(self, x, width):
        first, step = int(self.rng.integers(max(width - 2, 1))), int(self.rng.integers(1, 3))
        if first and self.rng.integers(2):
            return self.node("Split", x, [first, width - first], axis=1, outputs=2)[1], width - first
        return self.node("Slice", x, [first], [width], [1], [step]), len(range(first, width, step))

    def join(self, x, width):
        other, more = self.values[self.rng.integers(len(self.values))]
        return self.node("Concat", other, x, axis=1), width + more

    def skip(self, x, width):
        other, _ = self.dense(*self.values[self.rng.integers(len(self.values))], outputs=width)
        return self.node(self.rng.choice(["Add", "Add", "Sub", "Mul"]), x, other), width

    def shuffle(self, x, width):
        return self.node("Gather", x, self.rng.integers(width, size=7), axis=1), 7

    def cell(self, x, width):
        size, (op, gates, states) = self.width(), [("GRU", 3, "h"), ("LSTM", 4, "hc")][self.rng.integers(2)]
        weights = (
            self.weights(1, gates * size, width),
            self.weights(1, gates * size, size),
            self.weights(1, 2 * gates * size),
        )
        form = {"linear_before_reset": int(self.rng.integers(2))} if op == "GRU" else {}
        sequence = self.node("Unsqueeze", x, [0])
        _, *renewed = self.node(op, sequence, *weights, "", *states, outputs=1 + len(states), hidden_size=size, **form)
        self.states = [(state, name, size) for state, name in zip(states, renewed, strict=True)]
        return self.node("Squeeze", renewed[0], [0]), size

    def model(self):
        port = partial(onnx.helper.make_tensor_value_info, elem_type=onnx.TensorProto.FLOAT)
        inputs, outputs = ([port(name, shape=["n", width])] for name, width in (self.values[0], self.values[-1]))
        inputs += [port(state, shape=[1, "n", size]) for state, _, size in self.states]
        outputs += [port(name, shape=[1, "n", size]) for _, name, size in self.states]
        tensors = [
            onnx.numpy_helper.from_array(x.astype("f4") if x.dtype == float else x, name)
            for name, x in self.constants.items()
        ]
        graph = onnx.helper.make_graph(self.nodes, "random", inputs, outputs, tensors)
        return onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)])


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def extremes(inputs):
    any_bits = np.random.default_rng(0).integers(0, 2**32, (4, inputs), np.uint32).view(np.float32)
    return np.vstack([any_bits, np.float32([[x] * inputs for x in (1e4, -3e38, 1e-44, np.inf, -np.inf, np.nan)])])


@given(seed=SEEDS, recurrent=st.booleans())
def test_any_graph_is_read_as_onnxruntime_runs_it(seed, recurrent):
    model = RandomGraph(seed, recurrent).model()
    network = read_network(model)
    episodes = normal(seed, 3, 4, network.inputs)
    expected = onnxruntime_actions(model, find_ports(model.graph), episodes)
    assert bool(network.memory_size) == recurrent
    for form in (network, quantise(network, {})):
        np.testing.assert_allclose(actions_of(Policy(form), episodes), expected, atol=1e-4, rtol=1e-4)


@settings(max_examples=20)
@given(seed=SEEDS)
def test_any_graph_stays_within_a_hundredth_of_its_spread_on_other_inputs(seed):
    model = RandomGraph(seed, recurrent=False).model()
    network, reference = read_network(model), partial(onnxruntime_actions, model, find_ports(model.graph))
    program = fit(network, reference, "int8", normal(1, 4000, network.inputs)).program
    unseen = normal(2, 1, 1000, network.inputs)
    assert Error.between(reference(unseen)[0], evaluate(program, unseen[0])[program.action]).share < 0.01


@given(
    widths=st.lists(st.sampled_from([1, 3, 8, 30]), min_size=2, max_size=4),
    exponents=st.tuples(*[st.integers(-8, 8)] * 3),
    alike=st.booleans(),
    precision=st.sampled_from(["int8", "int16"]),
)
def test_no_sum_can_overflow_whatever_the_weights(widths, exponents, alike, precision):
    (weight_size, bias_size, input_size), rng = 10.0 ** np.array(exponents), np.random.default_rng(0)
    model = onnx_mlp([1100, 3] if alike and widths[0] == 30 and len(widths) == 2 else widths[:3])
    for tensor in model.graph.initializer:
        values = np.ones(tensor.dims) if alike else rng.normal(size=tensor.dims)
        tensor.raw_data = (values * (weight_size if tensor.name[0] == "w" else bias_size)).astype("f4").tobytes()
    network = read_network(model)
    samples = (input_size * rng.choice([-1.0, 1.0], size=(20, network.inputs))).astype(np.float32)
    program = quantise(
        network, dict.fromkeys(network.layers, precision), calibrate(network, samples[None], samples)
    ).program
    for layer in (value for value in program.values if isinstance(value, IntegerDense)):
        for weights, bias in zip(layer.weight.tolist(), layer.bias.tolist(), strict=True):
            assert abs(bias) + 2**14 * sum(map(abs, weights)) < 2 ** (31 + layer.shift * (precision == "int16"))
    assert np.isfinite(evaluate(program, extremes(network.inputs))[program.action]).all()


@pytest.mark.parametrize("seed", [0, 1, 2, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 18))])
def test_the_emulated_target_gives_the_references_bits_for_any_input(seed, tmp_path):
    model, precision = RandomGraph(seed, recurrent=seed % 4 == 1).model(), ("int16", "int8", "float32")[seed % 3]
    network, reference = read_network(model), partial(onnxruntime_actions, model, find_ports(model.graph))
    onnx.save(model, tmp_path / "net.onnx")
    np.save(tmp_path / "seen.npy", normal(1, 2000, network.inputs))
    compile_policy(tmp_path / "net.onnx", tmp_path / "module", calibration=tmp_path / "seen.npy", precision=precision)
    module, target = load_module(tmp_path / "module"), Profiler(tmp_path / "module" / "firmware.elf")

    unseen = normal(2, 500, 2, network.inputs)
    assert Error.between(reference(unseen), actions_of(module.policy, unseen)).share < 0.01
    module.reset()

    program = fit(network, reference, precision, load_calibration(tmp_path / "seen.npy", network)).program
    action, memory, state = (
        target.allocate(bytes(4 * network.outputs)),
        target.allocate(bytes(4 * network.memory_size)),
        None,
    )
    for observation in np.vstack([unseen[:4, 0], extremes(network.inputs), unseen[:2, 1]]):
        found = evaluate(program, observation[None], state)
        expected, state = found[program.action][0], found.get(program.next_memory)
        target.call("alula_policy", target.allocate(observation.tobytes()), action, memory)
        np.testing.assert_array_equal(np.frombuffer(target.cpu.mem_read(action, expected.nbytes), "f4"), expected)
        np.testing.assert_array_equal(module.policy(observation), expected)
