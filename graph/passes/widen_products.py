"""On a CPU, gives products their 16-bit operands as float32.

They multiply in float32 anyway. This converts each element once instead of at each use.
"""

import math

from te.graph import operators as ops
from te.graph.ir import Graph, Node, Value, call
from te.graph.rewriting import Rewriter
from te.graph.sizes import is_known

_FEWEST_ROWS = 8  # a product with fewer waits for memory, so narrow weights are faster


def widen_products(graph: Graph) -> Graph:
    return Rewriter(graph).run(_widened)


def _widened(node: Node) -> Value | None:
    result = node.output
    if node.operator is not ops.matmul or not is_known(
        math.prod(result.shape[:-1]) >= _FEWEST_ROWS
    ):
        return None
    operands = (ops.converted(x, result.dtype, node.name) for x in node.inputs)
    return call(ops.matmul, *operands, name=node.name)
