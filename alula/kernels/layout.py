"""Where a batch of environments keeps the values that its graphs read and write."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from alula.kernels.graph import DType, Graph

LANES = 16  # environments in one SIMD block


@dataclass(frozen=True)
class Stage:
    graph: Graph
    repeats: int = 1
    # A boolean of the state. The graph changes nothing where it is false, so a block with none true may be skipped.
    skip_unless: str | None = None


@dataclass(frozen=True)
class Field:
    dtype: DType
    size: int
    first_channel: int = 0


@dataclass
class Layout:
    """Ports under `state` are channels of one private array. Every other port is a tensor of its own."""

    state: dict[str, Field] = field(default_factory=dict)
    ports: dict[str, Field] = field(default_factory=dict)
    channels: int = 0

    @staticmethod
    def of(graphs: Iterable[Graph]) -> "Layout":
        layout = Layout()
        for graph in graphs:
            for name, nodes in (*graph.inputs.items(), *graph.outputs.items()):
                dtype = graph.nodes[nodes[0]].dtype
                if not name.startswith("state."):
                    layout.ports[name] = Field(dtype, len(nodes))
                elif name not in layout.state:
                    layout.state[name] = Field(dtype, len(nodes), layout.channels)
                    layout.channels += len(nodes)
        return layout
