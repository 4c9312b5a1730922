"""A chain of dense layers as one TIR function: plain loops for C, and the micro-kernel for a Cortex-M4."""

from collections.abc import Sequence
from typing import Any

from tvm import tirx

from alula.kernels.graph import Graph, float_bits
from alula.kernels.layers import ACTIVATION_MAX, ACTIVATION_MIN, Decode, Encode, FloatLayer, IntegerLayer, Rectify
from alula.kernels.thumb import micro_kernel, weight_stream
from alula.kernels.tir import Expr, Function


def network_function(name: str, layers: Sequence[FloatLayer | IntegerLayer], target: dict[str, Any]) -> Function:
    function = Function(name, target)
    values = function.array_parameter("observation", "float32", read_only=True)
    action = function.array_parameter("action", "float32")
    for layer in layers:
        last = layer is layers[-1]
        if isinstance(layer, FloatLayer):
            outputs = action if last else function.local_array(len(layer.bias), "float32")
            _float_layer(function, layer, values, outputs)
        else:
            if layer.encode:
                values = _encode(function, layer.encode, values, layer.weight.shape[1])
            outputs = _integer_sums(function, layer, values)
            if isinstance(layer.finish, Decode):
                sums, outputs = outputs, action if last else function.local_array(len(layer.bias), "float32")
                _decode(function, layer.finish, sums, outputs)
        values = outputs
    return function


def _activate(function: Function, activation: Graph, value: Expr, outputs: Expr, row: Expr) -> None:
    function.inline(activation, lambda *_: function.let(value), lambda _p, _e, y: function.store(outputs, row, y))


def _accumulate(function: Function, layer: FloatLayer | IntegerLayer, inputs: Expr, row: Expr) -> Expr:
    weight, bias = function.constant_array(layer.weight), function.constant_array(layer.bias)
    dtype, columns = layer.bias.dtype.name, layer.weight.shape[1]
    total = function.local_array(1, dtype)
    function.store(total, 0, bias[row])
    with function.loop(columns) as column:
        product = function.let(tirx.Cast(dtype, weight[row * columns + column]) * tirx.Cast(dtype, inputs[column]))
        function.store(total, 0, total[0] + product)
    return total[0]


def _float_layer(function: Function, layer: FloatLayer, inputs: Expr, outputs: Expr) -> None:
    with function.loop(len(layer.bias)) as row:
        _activate(function, layer.activation, _accumulate(function, layer, inputs, row), outputs, row)


def _clamp(function: Function, value: Expr, low: Expr, high: Expr) -> Expr:
    value = function.let(value)
    value = function.let(tirx.Select(value < high, value, high))
    return tirx.Select(value > low, value, low)


def _encode(function: Function, encode: Encode, inputs: Expr, padded_size: int) -> Expr:
    centre, scale = function.constant_array(encode.centre), function.constant_array(encode.scale)
    activations = function.local_array(padded_size, "int16")
    with function.loop(len(encode.scale)) as index:
        value = function.let(function.let(inputs[index] - centre[index]) * scale[index])
        if function.is_c:
            low, high = (function.constant("float32", float_bits(limit)) for limit in (ACTIVATION_MIN, ACTIVATION_MAX))
            value = tirx.Select(tirx.EQ(value, value), _clamp(function, value, low, high), tirx.const(0, "float32"))
        else:  # the processor's own conversion saturates, and turns NaN into zero
            value = tirx.call_llvm_pure_intrin("int32", "llvm.fptosi.sat", value)
            value = _clamp(function, value, tirx.const(ACTIVATION_MIN), tirx.const(ACTIVATION_MAX))
        function.store(activations, index, tirx.Cast("int16", value))
    for index in range(len(encode.scale), padded_size):
        function.store(activations, index, tirx.const(0, "int16"))
    return activations


def _integer_sums(function: Function, layer: IntegerLayer, activations: Expr) -> Expr:
    rows, rectify = len(layer.bias), isinstance(layer.finish, Rectify)
    outputs = function.local_array(rows, "int16" if rectify else "int32")
    if not function.is_c:
        stream = function.constant_array(weight_stream(layer))
        pointers = [tirx.address_of(item) for item in (activations[0], stream[0], outputs[0], outputs[rows])]
        function.call_assembly(micro_kernel(layer.weight.shape[1], rectify), pointers)
        return outputs
    with function.loop(rows) as row:
        total = _accumulate(function, layer, activations, row)
        if isinstance(layer.finish, Rectify):
            multiplier = function.constant_array(layer.finish.multiplier)[row]
            scaled = (tirx.Cast("int64", total) * tirx.Cast("int64", multiplier) + tirx.const(2**31, "int64")) >> 32
            total = _clamp(function, tirx.Cast("int32", scaled), tirx.const(0), tirx.const(ACTIVATION_MAX))
        function.store(outputs, row, tirx.Cast("int16" if rectify else "int32", total))
    return outputs


def _decode(function: Function, decode: Decode, sums: Expr, outputs: Expr) -> None:
    scale = function.constant_array(decode.scale)
    with function.loop(len(decode.scale)) as row:
        _activate(function, decode.activation, tirx.Cast("float32", sums[row]) * scale[row], outputs, row)
