"""A graph as flight code: one vehicle, one function, a float array for each argument and result."""

from typing import Any

from tvm import tirx

from alula.kernels.graph import Graph, group
from alula.kernels.tir import Function


def flight_function(name: str, graph: Graph, parameters: tuple[str, ...], target: dict[str, Any]) -> Function:
    """Each parameter holds the fields of one argument or result, end to end. One that is both is updated in place."""
    function = Function(name, target)
    arrays = {
        parameter: function.array_parameter(parameter, "float32", read_only=not group(graph.outputs, parameter))
        for parameter in parameters
    }
    sources, destinations = (
        {
            (port, element): (array, offset)
            for parameter, array in arrays.items()
            for offset, (port, element) in enumerate(
                (port, element) for port, nodes in group(ports, parameter).items() for element in range(len(nodes))
            )
        }
        for ports in (graph.inputs, graph.outputs)
    )

    def load(port: str, element: int) -> Any:
        array, offset = sources[port, element]
        return tirx.Cast(graph.nodes[graph.inputs[port][element]].dtype, function.let(array[offset]))

    def store(port: str, element: int, value: Any) -> None:
        function.store(*destinations[port, element], tirx.Cast("float32", value))

    function.inline(graph, load, store)
    return function
