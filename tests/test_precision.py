"""The accuracy gate, the rounding and the report, on the exact reference."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import onnx_chain, onnx_mlp
from onnx.helper import make_node
from test_onnx import fitted, normal, run

from alula.compile.accuracy import Error, Policy, actions_of, onnxruntime_actions
from alula.compile.calibration import load_calibration
from alula.compile.fit import fit
from alula.compile.onnx_ports import find_ports
from alula.compile.onnx_reader import read_network
from alula.errors import CheckFailedError
from alula.kernels.program import Table


def unseen_error(model, result, scale=1.0):
    x = (normal(1, 2000, result.program.observation.size, seed=9) * scale).astype(np.float32)
    return Error.between(onnxruntime_actions(model, find_ports(model.graph), x), run(result.program, x))


def test_each_precision_is_finer_than_the_last_and_the_report_says_where_the_error_is():
    model = onnx_mlp((13, 30, 21, 3), "Tanh")
    results = [fitted(model, normal(2000, 13), precision) for precision in ("int8", "int16", "float32")]
    coarse, fine, exact = (unseen_error(model, result).share for result in results)
    assert coarse < 0.01 and fine < coarse / 3 and exact < 1e-5
    assert [result.precision for result in results] == ["int8", "int16", "float32"]
    assert [any(isinstance(value, Table) for value in x.program.values) for x in results] == [True, True, False]
    for eight, sixteen, floating in zip(*(result.layers for result in results), strict=True):
        assert 0 < eight["float_error"] < 1e-6 < sixteen["quantised_error"] < eight["quantised_error"] / 50
        assert floating["quantised_error"] == 0 and floating["compiled_error"] == floating["float_error"]
    assert results[0].layers[-1]["compiled_error"] == pytest.approx(unseen_error(model, results[0]).total, rel=0.1)


def test_only_the_layers_at_fault_are_raised_and_that_is_said():
    """The middle layer hides small signals under a large one, which the next one takes away again."""
    common = 12 * normal(12, seed=3)
    constants = {
        "first": np.eye(12),
        "middle": np.column_stack([common, common[:, None] + normal(12, 7)]),
        "undo": np.vstack([-np.ones(7), np.eye(7)]),
        "out": np.eye(7),
    }
    nodes = [make_node("MatMul", [x, name], [y], name) for x, name, y in zip("xabc", constants, "abcy", strict=True)]
    model = onnx_chain(nodes, constants, 12, 7)
    result = fitted(model, normal(2000, 12))
    assert [layer["precision"] for layer in result.layers] == ["int8", "int16", "int16", "int8"]
    assert result.precision == "mixed" and "raised: 'middle' to int16, 'undo' to int16." in result.notes[0]
    assert unseen_error(model, result).share < 0.01


def test_inputs_of_very_different_sizes_each_keep_their_resolution():
    sizes = 10.0 ** np.arange(-4, 5)
    model = onnx_chain([make_node("MatMul", ["x", "w"], ["y"])], {"w": normal(9, 4) / sizes[:, None]}, 9, 4)
    result = fitted(model, (normal(1000, 9) * sizes).astype(np.float32))
    assert result.precision == "int8" and unseen_error(model, result, sizes).share < 0.01


def test_a_wide_output_does_not_hide_the_error_of_a_narrow_one():
    expected = normal(1000, 2) * [100, 1]
    assert Error.between(expected, expected + np.array([0.1, 0])).excess < 1
    assert Error.between(expected, expected + np.array([0, 0.1])).excess > 1


def test_compensating_beats_rounding_each_weight_to_the_nearest():
    model = onnx_mlp((8, 100, 100, 4), "Elu")
    network, x = read_network(model), normal(1, 2000, 8, seed=9)
    steps = [(layer, np.abs(layer.weight).max(axis=1, keepdims=True) / 127) for layer in network.steps]
    nearest = replace(network, steps=[replace(layer, weight=np.round(layer.weight / s) * s) for layer, s in steps])
    plain = Error.between(*(actions_of(Policy(form), x) for form in (network, nearest)))
    assert unseen_error(model, fitted(model, normal(2000, 8))).total < plain.total / 2


@pytest.mark.parametrize("rows", [16, 300])
def test_a_few_samples_are_not_overfitted(rows):
    model = onnx_mlp((20, 120, 60, 4))
    assert unseen_error(model, fitted(model, normal(rows, 20))).share < 0.0125


def test_a_network_that_cannot_fly_even_in_float_fails():
    class Unlucky:
        def observations(self):
            return normal(1000, 3)

        def compare(self, _policy):
            return {}, "success fell"

    network = read_network(onnx_mlp((3, 4, 2)))
    with pytest.raises(CheckFailedError, match=r"Even in float32.*success fell"):
        fit(network, lambda x: actions_of(Policy(network), x), "int8", None, Unlucky())


def test_thinning_keeps_a_recurrent_networks_rows_in_order(tmp_path):
    network = read_network(onnx_mlp((1, 2)))
    np.save(tmp_path / "seen.npy", np.arange(200_000, dtype="f4").reshape(400, 500, 1))
    rows = load_calibration(tmp_path / "seen.npy", replace(network, next_memory=network.action)).reshape(-1, 500)
    assert (np.diff(rows) == 1).all() and rows.size == 50_000 and rows.max() == 199_999
