"""A graph without its numbers. Vehicles and worlds that differ only in those then share one kernel."""

from alula.kernels.graph import Graph, Node, float_bits

_KEPT = (float_bits(0.0), float_bits(1.0))  # the tracer folds these away, so they are part of a graph's shape anyway


def template(graph: Graph, numbers: list[int]) -> Graph:
    """Appends the bits of its float constants to `numbers`, and gives a graph with two new operations in their place.

    `number` is the one at `bits`. `look_up_numbers` has the table that starts there; its second argument is the last
    index. Nodes come in an order that does not depend on which of a table's entries happen to be equal.
    """
    nodes: list[Node] = []
    places: dict[int, int] = {}
    tables: dict[tuple[int, ...], int] = {}

    def add(node: Node) -> int:
        nodes.append(node)
        return len(nodes) - 1

    def place(index: int) -> int:
        if index not in places:  # a constant, at its first use
            node = graph.nodes[index]
            if node.dtype == "float32" and node.bits not in _KEPT:
                numbers.append(node.bits)
                node = Node("number", "float32", (), len(numbers) - 1)
            places[index] = add(node)
        return places[index]

    for index, node in enumerate(graph.nodes):
        if node.op == "lookup":
            entries = node.args[1:]
            if entries not in tables:
                tables[entries] = len(numbers)
                numbers.extend(graph.nodes[entry].bits for entry in entries)
            args = place(node.args[0]), add(Node("const", "float32", (), float_bits(len(entries) - 1)))
            places[index] = add(Node("look_up_numbers", "float32", args, tables[entries]))
        elif node.op != "const":
            bits = 0 if node.op == "input" else node.bits
            places[index] = add(Node(node.op, node.dtype, tuple(map(place, node.args)), bits))
    inputs, outputs = (
        {name: tuple(map(place, port)) for name, port in ports.items()} for ports in (graph.inputs, graph.outputs)
    )
    return Graph.model_construct(nodes=tuple(nodes), inputs=inputs, outputs=outputs)
