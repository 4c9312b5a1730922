"""Begin a run from another run's checkpoint."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from alula.control.task_graphs import TaskGraphs
from alula.errors import AlulaError
from alula.train.options import NetworkSettings
from alula.train.run import Run


def inherited(source: str, task: TaskGraphs, network: NetworkSettings) -> dict[str, NDArray[np.float32]]:
    """`source` is a run, for its best checkpoint, or a file in its `checkpoints`. A level holds only for its task."""
    path = Path(source).expanduser()
    run, checkpoint = (Run(path.parent.parent), path.stem) if path.suffix == ".safetensors" else (Run(path), "best")
    tensors = run.tensors(checkpoint)
    if run.task.layout_hash != task.layout_hash:
        theirs, ours = ({**each.observation_layout, "actions": each.actions} for each in (run.task, task))
        raise AlulaError(f"start_from={source} has another observation or other actions: {theirs}, and not {ours}.")

    def widths(part: str) -> list[int]:
        return [len(tensors[f"{part}.bias{i}"]) for i in range(sum(x.startswith(f"{part}.bias") for x in tensors))]

    stored: dict[str, object] = {
        "activation": run.record.activation,
        "actor": widths("policy")[:-1],
        "memory": tensors["policy.head_weight"].shape[1] if "policy.head_weight" in tensors else 0,
    }
    if critic := widths("critic"):
        shared = len(tensors["critic.mean"]) == len(tensors["policy.mean"])  # it sees no privileged values
        stored |= {"quantiles": critic[-1], "shared_trunk": shared} | ({} if shared else {"critic": critic[:-1]})
    chosen = network.model_dump(mode="json")
    needed = [
        f"network.{key}={value}".replace(" ", "").lower() for key, value in stored.items() if value != chosen[key]
    ]
    if needed:
        raise AlulaError(f"start_from={source} has another network. Add: {' '.join(needed)}")
    return {name: values for name, values in tensors.items() if name != "level" or run.task.name == task.name}
