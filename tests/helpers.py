from itertools import pairwise

import numpy as np
import onnx
import torch
from onnx.helper import make_node

from alula.kernels import Vec, trace
from alula.kernels.torch_form import evaluate
from alula.vehicle import Vehicle, World, load_vehicle

EXACT_WORLD = {key: 0.0 for key in World.model_fields if not key.endswith(("factor", "rad_s2"))}


def run_law(law, **arrays):
    """Evaluate a law on [rows, size] arrays. It takes vectors, and returns its results by name."""
    graph = trace(law, **{name: Vec.zeros(np.shape(array)[1]) for name, array in arrays.items()})
    inputs = {name: torch.tensor(np.asarray(array), dtype=torch.float32).T for name, array in arrays.items()}
    return {name: value.T.numpy() for name, value in evaluate(graph, inputs).items()}


def changed_vehicle(name="crazyflie", propulsion=(), **changes):
    values = load_vehicle(name).model_dump()
    return Vehicle.parse(values | changes | {"propulsion": values["propulsion"] | dict(propulsion)}, "test vehicle")


def ring_vehicle(count, offset_m=0.0):
    """An X500 with its rotors in a ring, the first straight ahead."""
    angles = 2 * np.pi * np.arange(count) / count
    rotors = [
        {"pos_b": (0.3 * np.cos(angle) + offset_m, 0.3 * np.sin(angle), 0), "spin": ("cw", "ccw")[index % 2]}
        for index, angle in enumerate(angles)
    ]
    return changed_vehicle("x500", rotors=rotors)


def onnx_chain(nodes, constants, inputs, outputs, batch="batch"):
    ports = [
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [batch, size])]
        for name, size in (("x", inputs), (nodes[-1].output[0], outputs))
    ]
    tensors = [onnx.numpy_helper.from_array(np.asarray(value, np.float32), name) for name, value in constants.items()]
    graph = onnx.helper.make_graph(nodes, "test", *ports, tensors)
    return onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)])


def onnx_mlp(widths, activation="Relu", seed=0, batch="batch"):
    rng, nodes, constants, value = np.random.default_rng(seed), [], {}, "x"
    for index, (inputs, outputs) in enumerate(pairwise(widths)):
        if index:
            nodes.append(make_node(activation, [value], [value := f"h{index}"]))
        constants[f"w{index}"] = rng.normal(size=(outputs, inputs)) / np.sqrt(inputs)
        constants[f"b{index}"] = 0.1 * rng.normal(size=outputs)
        nodes.append(make_node("Gemm", [value, f"w{index}", f"b{index}"], [value := f"s{index}"], transB=1))
    return onnx_chain(nodes, constants, widths[0], widths[-1], batch)
