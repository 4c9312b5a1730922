"""Write RAPTOR's checkpoint (github.com/rl-tools/raptor, checkpoint.h5) as an ONNX file.

    python examples/raptor/to_onnx.py checkpoint.h5 raptor.onnx

The network is a dense layer with ReLU, a GRU and a dense layer. The file is written only if onnxruntime reproduces the
test vectors that the checkpoint carries.
"""

import argparse
from pathlib import Path

import h5py
import numpy as np
import onnx
import onnxruntime
from onnx.helper import make_node


def to_onnx(checkpoint: Path) -> onnx.ModelProto:
    with h5py.File(checkpoint) as file:
        layers = [
            {name: group["parameters"][()] for name, group in file[f"actor/layers/{index}"].items()}
            for index in range(3)
        ]
    first, gru, last = layers
    if gru["initial_hidden_state"].any():
        raise SystemExit("This checkpoint's GRU does not start from zeros, as a module's memory does.")

    def gates(name: str) -> np.ndarray:
        reset, update, new = np.split(gru[name], 3)
        return np.concatenate([update, reset, new])  # ONNX's order

    constants = {
        "weight0": first["weights"],
        "bias0": first["biases"].ravel(),
        "input_weight": gates("weights_input")[None],
        "memory_weight": gates("weights_hidden")[None],
        "gru_bias": np.concatenate([gates("biases_input"), gates("biases_hidden")])[None],
        "weight2": last["weights"],
        "bias2": last["biases"].ravel(),
        "time_axis": np.array([0]),
    }
    (outputs, hidden), inputs = last["weights"].shape, first["weights"].shape[1]
    gru_inputs = ["sequence", "input_weight", "memory_weight", "gru_bias", "", "state"]
    nodes = [
        make_node("Gemm", ["observation", "weight0", "bias0"], ["sum0"], "input", transB=1),
        make_node("Relu", ["sum0"], ["features"]),
        make_node("Unsqueeze", ["features", "time_axis"], ["sequence"]),
        make_node("Unsqueeze", ["memory", "time_axis"], ["state"]),
        make_node("GRU", gru_inputs, ["", "next_state"], "gru", hidden_size=hidden, linear_before_reset=1),
        make_node("Squeeze", ["next_state", "time_axis"], ["next_memory"]),
        make_node("Gemm", ["next_memory", "weight2", "bias2"], ["action"], "output", transB=1),
    ]
    sizes = {"observation": inputs, "memory": hidden, "action": outputs, "next_memory": hidden}
    ports = [
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", n]) for name, n in sizes.items()
    ]
    tensors = [onnx.numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = onnx.helper.make_graph(nodes, "raptor", ports[:2], ports[2:], tensors)
    return onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)])


def carried_vectors(checkpoint: Path) -> tuple[np.ndarray, np.ndarray]:
    """Observations and actions, each [episodes, steps, size]."""
    with h5py.File(checkpoint) as file:
        return file["example/input"][()].swapaxes(0, 1), file["example/output"][()].swapaxes(0, 1)


def worst_error(model: onnx.ModelProto, observations: np.ndarray, actions: np.ndarray) -> float:
    session = onnxruntime.InferenceSession(model.SerializeToString())
    memory, errors = np.zeros((len(observations), session.get_inputs()[1].shape[1]), np.float32), []
    for step in range(observations.shape[1]):
        action, memory = session.run(None, {"observation": observations[:, step], "memory": memory})
        errors.append(np.abs(action - actions[:, step]))
    return float(np.max(errors))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    if arguments.out.exists():
        raise SystemExit(f"{arguments.out} already exists.")
    model = to_onnx(arguments.checkpoint)
    error = worst_error(model, *carried_vectors(arguments.checkpoint))
    if not error < 1e-4:
        raise SystemExit(f"The network differs from the checkpoint's test vectors by {error:.2g}. Nothing was written.")
    onnx.save(model, arguments.out)
    print(f"Wrote {arguments.out}. It is within {error:.1g} of the checkpoint's test vectors.")


if __name__ == "__main__":
    main()
