"""A policy as an ONNX file that carries its own meaning: the normaliser, the layout, the task and the vehicle."""

import json
from collections.abc import Mapping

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
    """`tensors` are a checkpoint's: `mean`, `std`, and each layer's `weight` and `bias`, numbered from 0."""
    nodes = [make_node("Sub", ["observation", "mean"], ["centred"]), make_node("Div", ["centred", "std"], ["input0"])]
    last = sum(name.startswith("weight") for name in tensors) - 1
    for index in range(last + 1):
        nodes.append(make_node("Gemm", [f"input{index}", f"weight{index}", f"bias{index}"], [f"sum{index}"], transB=1))
        if index < last:
            nodes.append(make_node(activation.capitalize(), [f"sum{index}"], [f"input{index + 1}"]))
    nodes.append(make_node("Clip", [f"sum{last}", "low", "high"], ["action"]))

    constants = {**tensors, "low": np.array(-1, np.float32), "high": np.array(1, np.float32)}
    observation, action = (
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", size])
        for name, size in (("observation", task.observation_size), ("action", len(task.actions)))
    )
    initialisers = [onnx.numpy_helper.from_array(constants[name], name) for name in sorted(constants)]
    model = onnx.helper.make_model(
        onnx.helper.make_graph(nodes, "policy", [observation], [action], initialisers),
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
