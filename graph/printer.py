"""A graph as text: one typed line for each node."""

from te.graph.ir import Graph, Node, Value

_SHOWN_ELEMENTS = 4


def show(graph: Graph) -> str:
    names = {value: f"%{value.name}" for value in graph.inputs}

    def text(value: Value) -> str:
        if value.array is None:
            return names.setdefault(value, f"%{len(names) - len(graph.inputs)}")
        return f"{value.type}({value.array.tolist() if value.size <= _SHOWN_ELEMENTS else '...'})"

    def line(node: Node) -> str:
        operands = [*map(text, node.inputs), *(f"{k}={v!r}" for k, v in node.attributes.items())]
        results = ", ".join(f"{text(value)}: {value.type}" for value in node.outputs)
        origin = f"  # {node.name}" * (node.name != node.operator.name)
        return f"    {results} = {node.operator.name}({', '.join(operands)}){origin}"

    parameters = ", ".join(f"{text(value)}: {value.type}" for value in graph.inputs)
    lines = [f"graph({parameters}):", *map(line, graph.nodes)]
    results = ", ".join(f"{name}={text(value)}" for name, value in graph.outputs.items())
    return "\n".join([*lines, f"    return {results}"])
