"""Where a model's floats are rounded.

As in ONNX Runtime, operators on 16-bit floats compute in float32 and hand float32 to each other.
The importer gives a result its declared dtype by a `narrow` node, and a reader takes the operand of
that node instead. So `narrow` stays in the graph only before an output, whatever the passes do.

    y = Mul(Add(a, b), c)    ->    y = narrow(multiply(add(cast(a), cast(b)), cast(c)))
"""

import numpy as np

from te.graph.ir import Value
from te.graph.operators import narrow


def unrounded(x: Value) -> Value:
    node = x.made_by(narrow)
    return node.inputs[0] if node else x


def widest(*dtypes: str) -> str:
    """Of floats. It is the first of those with the most bits."""
    return max(dtypes, key=lambda dtype: np.dtype(dtype).itemsize)
