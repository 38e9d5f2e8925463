"""On a GPU, rounds the operands of a 16-bit model's products to 16 bits, if tensor cores take them.

The sums stay in float32. Products of other sizes gain nothing, and keep their operands' digits.
"""

from te.graph import operators as ops
from te.graph.ir import Graph, Node, Value, call
from te.graph.rewriting import Rewriter
from te.graph.sizes import is_known

_FRAGMENT = 16  # the side of the matrices that a tensor core multiplies


def narrow_products(graph: Graph) -> Graph:
    return Rewriter(graph).run(_narrowed)


def _narrowed(node: Node) -> Value | None:
    dtype = node.attributes.get("declared") if node.operator is ops.matmul else None
    if dtype is None or not all(
        is_known(n % _FRAGMENT == 0) for x in node.inputs for n in x.shape[-2:]
    ):
        return None
    operands = (ops.converted(x, dtype, node.name) for x in node.inputs)
    return call(ops.matmul, *operands, name=node.name)
