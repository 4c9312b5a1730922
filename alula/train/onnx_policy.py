"""A policy as an ONNX file that carries its own meaning: the normaliser, the layout, the task and the vehicle."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.helper import make_node

from alula.control.task_graphs import TaskGraphs
from alula.errors import AlulaError

_OPSET, _IR_VERSION = 17, 8  # old enough for any runtime in use


def to_onnx(
    tensors: Mapping[str, NDArray[np.float32]], activation: str, task: TaskGraphs, checkpoint: str
) -> onnx.ModelProto:
    """`tensors` are a checkpoint's: `mean`, `std`, and each layer's `weight` and `bias`, numbered from 0.

    With a GRU, the last of those layers is its input weights, and `recurrent_*` and `head_*` follow.
    """
    last = sum(name.startswith("weight") for name in tensors) - 1
    constants = dict(tensors)
    limit, squash = constants.pop("input_limit", None), constants.pop("squash", None)
    nodes = [make_node("Sub", ["observation", "mean"], ["centred"])]
    nodes.append(make_node("Div", ["centred", "std"], ["input0" if limit is None else "scaled"]))
    if limit is not None:
        constants |= {"least_input": np.array(-limit.item(), np.float32), "most_input": limit.reshape(())}
        nodes.append(make_node("Clip", ["scaled", "least_input", "most_input"], ["input0"]))
    inputs, outputs = {"observation": task.observation_size}, {"action": len(task.actions)}
    for index in range(last):
        nodes.append(make_node("Gemm", [f"input{index}", f"weight{index}", f"bias{index}"], [f"sum{index}"], transB=1))
        nodes.append(make_node(activation.capitalize(), [f"sum{index}"], [f"input{index + 1}"]))
    head = [f"input{last}", f"weight{last}", f"bias{last}"]
    if "head_weight" in tensors:
        inputs["memory"] = outputs["next_memory"] = tensors["head_weight"].shape[1]
        nodes += _gru(constants, *head)
        head = ["next_memory", "head_weight", "head_bias"]
    nodes.append(make_node("Gemm", head, [f"sum{last}"], transB=1))
    bounds = {"low": np.array(-1, np.float32), "high": np.array(1, np.float32)} if squash is None else {}
    constants |= bounds
    nodes.append(make_node("Clip" if bounds else "Tanh", [f"sum{last}", *bounds], ["action"]))

    ports = (
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", n]) for name, n in sizes.items()]
        for sizes in (inputs, outputs)
    )
    initialisers = [onnx.numpy_helper.from_array(constants[name], name) for name in sorted(constants)]
    model = onnx.helper.make_model(
        onnx.helper.make_graph(nodes, "policy", next(ports), next(ports), initialisers),
        producer_name="alula",
        ir_version=_IR_VERSION,
        opset_imports=[onnx.helper.make_opsetid("", _OPSET)],
    )
    properties = {
        "alula.observation": json.dumps(task.observation_layout),
        "alula.actions": json.dumps(task.actions),
        "alula.checkpoint": checkpoint,
        "alula.task": task.model_dump_json(),
    }
    onnx.helper.set_model_props(model, properties)
    return model


def _gru(constants: dict[str, NDArray[Any]], inputs: str, weight: str, bias: str) -> list[onnx.NodeProto]:
    """One step of a sequence. The checkpoint's tensors among `constants` give way to the operator's."""

    def reordered(name: str) -> NDArray[np.float32]:
        reset, update, candidate = np.split(constants.pop(name), 3)
        return np.concatenate([update, reset, candidate])[None]

    constants["gru_w"], constants["gru_r"] = reordered(weight), reordered("recurrent_weight")
    constants["gru_b"] = np.hstack([reordered(bias), reordered("recurrent_bias")])
    constants["first_axis"] = np.zeros(1, np.int64)
    operands = ["sequence", "gru_w", "gru_r", "gru_b", "", "gru_before"]
    return [
        make_node("Unsqueeze", [inputs, "first_axis"], ["sequence"]),
        make_node("Unsqueeze", ["memory", "first_axis"], ["gru_before"]),
        make_node("GRU", operands, ["", "gru_after"], hidden_size=constants["gru_r"].shape[2], linear_before_reset=1),
        make_node("Squeeze", ["gru_after", "first_axis"], ["next_memory"]),
    ]


def stored_with(model: onnx.ModelProto, source: object) -> tuple[TaskGraphs | None, str | None]:
    """The task and the name of the checkpoint. A network from elsewhere has neither."""
    properties = {entry.key: entry.value for entry in model.metadata_props}
    if "alula.task" not in properties:
        return None, None
    try:
        task = json.loads(properties["alula.task"])
    except ValueError as error:
        raise AlulaError(f"The task stored in {source} is not valid JSON: {error}.") from None
    return TaskGraphs.parse(task, source), properties.get("alula.checkpoint")
