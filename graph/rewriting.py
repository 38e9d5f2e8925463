"""What the passes share: a walk that makes a new graph, node by node."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from te.graph.ir import Graph, Node, Value, call, nodes_behind


def applied(node: Node, *inputs: Value) -> Value:
    """The result of a node like this one, on other inputs."""
    return call(node.operator, *inputs, name=node.name, **node.attributes)


class Rewriter:
    """Gives a rule each node, on the new versions of its inputs. No graph is ever changed."""

    original: Node  # the one at hand, as `graph` has it

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._uses = graph.use_counts()
        self._versions: dict[Value, Value] = {}

    def is_private(self, value: Value) -> bool:
        """Whether only the node at hand reads it, so that it is gone once that is rewritten."""
        return self._uses[value] <= 1

    def run(self, rule: Callable[[Node], Value | Sequence[Value] | None]) -> Graph:
        """`rule` returns what takes the place of the node's outputs, or None to keep the node."""
        versions, unused, defining = self._versions, list[Value](), list[Value]()
        for old in self.graph.nodes:
            node = self.original = old
            if any(x in versions for x in old.inputs):
                node = replace(old, inputs=tuple(versions.get(x, x) for x in old.inputs))
                node.outputs = tuple(replace(value, node=node) for value in old.outputs)
            found = rule(node) or node.outputs
            results = [found] if isinstance(found, Value) else found
            for before, after in zip(old.outputs, results, strict=True):
                assert before.type == after.type, (node, after)
                if after is not before:
                    versions[before] = after
                    self._uses[after] += self._uses[before] - sum(after is x for x in node.inputs)
                    self._uses[after] = max(self._uses[after], self._uses[before])
            defining += results if old.defines else ()
            unused += results if not any(self._uses[x] for x in old.outputs) else ()
        outputs = {name: versions.get(x, x) for name, x in self.graph.outputs.items()}
        nodes = nodes_behind([*defining, *outputs.values(), *unused])
        return replace(self.graph, outputs=outputs, nodes=nodes)
