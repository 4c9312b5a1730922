"""Reading ONNX: what the exporters write, real policies, and files that must be refused."""

import runpy
from functools import partial
from pathlib import Path

import exported
import numpy as np
import onnx
import pytest
import torch
from helpers import onnx_chain, onnx_mlp
from onnx.helper import make_node
from torch import nn

from alula.compile.accuracy import Error, Policy, actions_of, onnxruntime_actions
from alula.compile.compiler import compile_policy
from alula.compile.fit import fit
from alula.compile.onnx_operators import MOVES, OPERATORS
from alula.compile.onnx_ports import find_ports
from alula.compile.onnx_reader import load_onnx, read_network
from alula.compile.quantise import quantise
from alula.errors import AlulaError
from alula.kernels.reference import evaluate

POLICIES = Path(__file__).parents[2] / "shared" / "data" / "policies"
real = pytest.mark.skipif(not POLICIES.exists(), reason="the real policies are not beside this checkout")
slow = partial(pytest.param, marks=pytest.mark.slow)

LSTM_NAMES = {"input_names": ["obs", "h_in", "c_in"], "output_names": ["actions", "h_out", "c_out"]}
MAKERS = {
    "branching-opset11": partial(exported.branching, dynamic=[0], opset_version=11),
    "branching-opset17": partial(exported.branching, dynamic=[0], opset_version=17),
    "branching-fixed-batch": partial(exported.branching, batch=5),
    "isaac-lstm": partial(exported.recurrent, kind=nn.LSTM, opset_version=11, **LSTM_NAMES),
    "lstm-dynamic": partial(exported.recurrent, kind=nn.LSTM, dynamic=[0, 1, 1], **LSTM_NAMES),
    "lstm-unnamed": partial(exported.recurrent, kind=nn.LSTM),
    "gru-fixed-batch": partial(exported.recurrent, kind=nn.GRU, batch=3),
    "rnn": partial(exported.recurrent, kind=nn.RNN),
    "gru-cell": partial(exported.recurrent, kind=nn.GRUCell),
    "lstm-cell": partial(exported.recurrent, kind=nn.LSTMCell),
    "window": exported.windowed,
    "sb3-ppo": partial(exported.sb3, algorithm="PPO", opset_version=17),
    "sb3-sac": partial(exported.sb3, algorithm="SAC", opset_version=17),
}
SLOW_MAKERS = {  # torch's newer exporter takes seconds for each
    "branching-dynamo": partial(exported.branching, dynamic=[0], dynamo=True),
    "activations": partial(exported.activations, dynamo=True),
    "gru-dynamo": partial(exported.recurrent, kind=nn.GRU, dynamo=True),
    "lstm-dynamo": partial(exported.recurrent, kind=nn.LSTM, dynamo=True),
    "gru-cell-dynamo": partial(exported.recurrent, kind=nn.GRUCell, batch=2, dynamic=[0, 0], dynamo=True),
    "lstm-cell-dynamo": partial(exported.recurrent, kind=nn.LSTMCell, dynamo=True),
    "window-dynamo": partial(exported.windowed, dynamo=True),
    "rsl_rl": exported.rsl_rl,
    "rsl_rl-gru": partial(exported.rsl_rl, rnn_type="gru", rnn_hidden_dim=12),
    "rsl_rl-lstm": partial(exported.rsl_rl, rnn_type="lstm", rnn_hidden_dim=12, rnn_num_layers=2),
    "sb3-sac-dynamo": partial(exported.sb3, algorithm="SAC", dynamo=True),
}


def normal(*shape, seed=1):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def fitted(model, samples, precision="int8"):
    ports = find_ports(model.graph)
    return fit(read_network(model, ports), partial(onnxruntime_actions, model, ports), precision, samples)


def run(program, episodes):
    actions, memory = [], None
    for observations in episodes:
        found = evaluate(program, observations, memory)
        actions.append(found[program.action])
        memory = found.get(program.next_memory)
    return np.stack(actions)


@pytest.mark.parametrize("name", [*MAKERS, *map(slow, SLOW_MAKERS)])
def test_an_exported_policy_computes_what_its_library_does(name, tmp_path):
    torch.manual_seed(0)
    library = (MAKERS | SLOW_MAKERS)[name](tmp_path / "policy.onnx")
    model = load_onnx(tmp_path / "policy.onnx")
    network = read_network(model)
    episodes = normal(12, 7, network.inputs)
    expected = library(episodes)
    np.testing.assert_allclose(actions_of(Policy(quantise(network, {})), episodes), expected, atol=2e-5)
    np.testing.assert_allclose(onnxruntime_actions(model, find_ports(model.graph), episodes), expected, atol=2e-5)


@pytest.mark.parametrize("name", ["branching-opset17", slow("isaac-lstm"), slow("gru-cell"), slow("activations")])
def test_quantised_it_stays_within_a_hundredth_of_the_spread(name, tmp_path):
    torch.manual_seed(0)
    library = (MAKERS | SLOW_MAKERS)[name](tmp_path / "policy.onnx")
    result = fitted(load_onnx(tmp_path / "policy.onnx"), normal(4000, exported.INPUTS))
    episodes = normal(500, 4, exported.INPUTS, seed=2)
    assert result.precision != "float32"
    assert Error.between(library(episodes), run(result.program, episodes)).share < 0.01


@real
@pytest.mark.parametrize(
    ("name", "at_zero"), [("saxion_x500_hover", (-0.10617, -0.02803, 0.00787)), ("playground_go1", (0.05069, 0.06534))]
)
def test_real_policies_give_their_published_values(name, at_zero):
    network = read_network(load_onnx(POLICIES / f"{name}.onnx"))
    action = Policy(quantise(network, {}))(np.zeros((1, network.inputs), np.float32))[0]
    np.testing.assert_allclose(action[: len(at_zero)], at_zero, atol=1e-5)
    assert len(list(network.layers.values())[-1].bias) == network.outputs  # neurons that nothing reads are dropped


@real
def test_raptor_follows_its_own_test_vectors():
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples/raptor/to_onnx.py"))
    model = example["to_onnx"](POLICIES / "raptor_checkpoint.h5")
    observations, actions = (x.swapaxes(0, 1) for x in example["carried_vectors"](POLICIES / "raptor_checkpoint.h5"))
    np.testing.assert_allclose(actions_of(Policy(read_network(model)), observations), actions, atol=1e-5)
    result = fitted(model, normal(4000, 22))
    assert result.precision == "int8" and Error.between(actions, run(result.program, observations)).share < 0.01


def with_ports(nodes, constants, inputs, outputs):
    model = onnx_chain(nodes, constants, 1, 1)
    for ports, shapes in ((model.graph.input, inputs), (model.graph.output, outputs)):
        del ports[:]
        ports.extend(onnx.helper.make_tensor_value_info(name, 1, shape) for name, shape in shapes.items())
    return model


def assert_follows_onnxruntime(model):
    network, ports = read_network(model), find_ports(model.graph)
    episodes = normal(5, 9, network.inputs)
    found = actions_of(Policy(quantise(network, {})), episodes)
    np.testing.assert_allclose(found, onnxruntime_actions(model, ports, episodes), atol=1e-5, rtol=1e-5)
    return network


def test_a_gru_that_resets_before_its_product_and_gives_its_state_first():
    nodes = [make_node("GRU", ["x", "w", "r", "b", "", "h0"], ["y", "hn"], hidden_size=5)]
    constants = {"w": normal(1, 15, 3), "r": 0.3 * normal(1, 15, 5), "b": normal(1, 30)}
    model = with_ports(
        nodes, constants, {"h0": [1, "n", 5], "x": ["t", "n", 3]}, {"hn": [1, "n", 5], "y": ["t", 1, "n", 5]}
    )
    assert assert_follows_onnxruntime(model).memory_size == 5


@pytest.mark.parametrize(
    "op", ["Abs", "Neg", "Exp", "Log", "Sqrt", "Reciprocal", "Erf", "Sin", "Cos", "Softplus", "Sign"]
)
def test_functions_with_no_integer_kernel(op):
    positive = [make_node("Abs", ["x"], ["a"]), make_node("Add", ["a", "small"], ["b"])]
    nodes = [*positive, make_node(op, ["b" if op in ("Log", "Sqrt", "Reciprocal") else "x"], ["y"])]
    assert_follows_onnxruntime(onnx_chain(nodes, {"small": 1e-3}, 40, 40))


def test_numbered_states_are_paired_by_their_slots_in_an_lstm():
    operands, results = ["input_1", "w", "r", "", "", "input_2", "input_3"], ["output_1", "output_3", "output_2"]
    inputs = {"input_1": [1, 1, 5], "input_2": [1, 1, 5], "input_3": [1, 1, 5]}
    outputs = {"output_1": [1, 1, 1, 5], "output_2": [1, 1, 5], "output_3": [1, 1, 5]}
    weights = {"w": normal(1, 20, 5), "r": normal(1, 20, 5)}
    ports = find_ports(
        with_ports([make_node("LSTM", operands, results, hidden_size=5)], weights, inputs, outputs).graph
    )
    assert ports.action == "output_1"
    assert {name: port.name for name, port in ports.states.items()} == {"output_3": "input_2", "output_2": "input_3"}


def test_a_branch_on_a_shape_and_an_infinite_bound():
    def branch(op):
        result = onnx.helper.make_tensor_value_info(op, 1, ["batch", 3])
        return onnx.helper.make_graph([make_node(op, ["x"], [op])], op, [], [result])

    nodes = [
        make_node("Size", ["x"], ["size"]),
        make_node("Cast", ["size"], ["any"], to=onnx.TensorProto.BOOL),
        make_node("If", ["any"], ["chosen"], then_branch=branch("Tanh"), else_branch=branch("Softmax")),
        make_node("Clip", ["chosen", "low", "high"], ["y"]),
    ]
    assert_follows_onnxruntime(onnx_chain(nodes, {"low": -0.5, "high": np.inf}, 3, 3))


@pytest.mark.parametrize("op", ["Less", "Greater", "LessOrEqual", "GreaterOrEqual"])
def test_a_choice_between_values(op):
    nodes = [
        make_node("Relu", ["x"], ["r"]),
        make_node(op, ["r", "x"], ["c"]),
        make_node("Where", ["c", "x", "k"], ["y"]),
    ]
    assert_follows_onnxruntime(onnx_chain(nodes, {"k": normal(6)}, 6, 6))


def test_every_operator_is_documented():
    page = (Path(__file__).parents[1] / "docs/compiler.md").read_text()
    assert [op for op in (*OPERATORS, *MOVES) if f"`{op}`" not in page] == []


def test_several_inputs_make_one_observation_and_other_outputs_are_left_out():
    nodes = [
        make_node("Concat", ["goal", "state"], ["x"], axis=1),
        make_node("MatMul", ["x", "w"], ["action"]),
        make_node("MatMul", ["x", "v"], ["logits"]),
        make_node("Softmax", ["logits"], ["odds"]),
    ]
    ports = {"state": [1, 4], "goal": [1, 2], "time": [1]}, {"odds": [1, 2], "action": [1, 2]}
    model = with_ports(nodes, {"w": normal(6, 2), "v": normal(6, 2, seed=2)}, *ports)
    network, notes = assert_follows_onnxruntime(model), " ".join(find_ports(model.graph).notes())
    assert (network.inputs, network.memory_size) == (6, 0)
    assert "'state' (4), 'goal' (2)" in notes and "Left out: odds" in notes and "'time'" in notes
    with pytest.raises(AlulaError, match="operator Softmax"):
        read_network(model, find_ports(model.graph, "odds"))
    with pytest.raises(AlulaError, match="Did you mean 'action'"):
        find_ports(model.graph, "actions")


def test_a_normaliser_far_from_zero_loses_no_digits():
    nodes = [
        make_node("Sub", ["x", "mean"], ["a"]),
        make_node("Div", ["a", "std"], ["b"]),
        make_node("MatMul", ["b", "w"], ["y"]),
    ]
    model = onnx_chain(nodes, {"mean": [1e5, 1], "std": [0.5, 1e-6], "w": normal(2, 3)}, 2, 3)
    x = (normal(1, 300, 2) * [0.5, 1e-6] + [1e5, 1]).astype(np.float32)
    expected = onnxruntime_actions(model, find_ports(model.graph), x)
    np.testing.assert_allclose(run(fitted(model, None, "float32").program, x), expected, atol=1e-4)
    assert Error.between(expected, run(fitted(model, x[0]).program, x)).share < 0.01


def test_external_data_is_read_only_from_the_models_own_folder(tmp_path):
    (folder := tmp_path / "model").mkdir()
    onnx.save(
        onnx_mlp((3, 40, 2)), folder / "net.onnx", save_as_external_data=True, location="w.data", size_threshold=0
    )
    assert_follows_onnxruntime(load_onnx(folder / "net.onnx"))
    (folder / "w.data").rename(tmp_path / "w.data")
    with pytest.raises(AlulaError, match=r"w\.data, which is missing"):
        load_onnx(folder / "net.onnx")
    (folder / "w.data").write_bytes((tmp_path / "w.data").read_bytes()[:-9])
    with pytest.raises(AlulaError, match="not a valid ONNX"):
        load_onnx(folder / "net.onnx")
    (folder / "net.onnx").write_bytes((folder / "net.onnx").read_bytes().replace(b"w.data", b"../w.d"))
    with pytest.raises(AlulaError, match="outside its own folder"):
        load_onnx(folder / "net.onnx")


def bad_models():
    def chain(*nodes, inputs=3, batch="batch", **constants):
        return onnx_chain(nodes, constants, inputs, inputs, batch).SerializeToString()

    yield onnx_mlp((3, 4, 2), "Softmax").SerializeToString(), "operator Softmax"
    yield chain(make_node("RandomNormalLike", ["x"], ["y"])), "RandomNormalLike. Export the policy's deterministic"
    yield chain(make_node("MatMul", ["x", "w"], ["y"]), w=np.diag([1, np.nan, 1])), "weights 'w' are not finite"
    yield chain(make_node("Add", ["x", "b"], ["y"]), b=[1, np.inf, 1]), "weights 'b' are not finite"
    yield chain(make_node("Div", ["x", "std"], ["y"]), std=[1, 0, 1]), "Div that gives 'y'.*not finite"
    yield chain(make_node("MatMul", ["x", "w"], ["y"]), w=np.eye(4)), "MatMul that gives 'y'.*do not fit"
    yield chain(make_node("Pow", ["x", "x"], ["y"])), "Pow that gives 'y'.*constant"
    yield (
        chain(make_node("ReduceMean", ["x"], ["m"], axes=[0]), make_node("Sub", ["x", "m"], ["y"]), batch=4),
        "mixes the rows",
    )
    huge = make_node("Constant", [], ["shape"], value_ints=[10**6, 10**6, 3])
    yield chain(huge, make_node("Expand", ["x", "shape"], ["y"])), "Expand that gives 'y'.*too large"
    yield chain(make_node("Relu", ["x"], ["y"]), inputs=10**9), "input 'x' is too large"
    yield onnx_mlp((600, 600, 2)).SerializeToString(), "too large.*bytes of flash"
    yield onnx_mlp((3, 4, 2)).SerializeToString()[:-40], "not a valid ONNX"
    yield b"", "not a valid ONNX"


@pytest.mark.parametrize(("content", "message"), list(bad_models()), ids=lambda x: x if isinstance(x, str) else "")
def test_a_bad_network_is_refused_by_name(content, message, tmp_path):
    (tmp_path / "net.onnx").write_bytes(content)
    with pytest.raises(AlulaError, match=message):
        compile_policy(tmp_path / "net.onnx", tmp_path / "module")
    assert [path.name for path in tmp_path.iterdir()] == ["net.onnx"]


def test_a_damaged_file_is_read_or_refused_and_never_crashes(tmp_path):
    exported.recurrent(tmp_path / "net.onnx", nn.GRU)
    model, rng, refused = onnx.load(tmp_path / "net.onnx"), np.random.default_rng(0), 0
    content = model.SerializeToString()
    structure = [
        k
        for k in range(len(content))
        if k < content.find(model.graph.initializer[0].raw_data) or k > len(content) - 200
    ]
    for place in rng.choice(structure, 150):
        (tmp_path / "net.onnx").write_bytes(content[:place] + rng.bytes(1) + content[place + 1 :])
        try:
            read_network(load_onnx(tmp_path / "net.onnx"))
        except AlulaError:
            refused += 1
    assert refused > 75
