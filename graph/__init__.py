"""Whole programs as graphs of operators, and their compiler to one kernel.

`ir.py` has the graph, `operators/` what its nodes compute, `passes/` the rewrites, and
`compiler.py` the driver. Like another framework, this uses only the public names of te and topi.
The names here are those for a pass of your own.
"""

from te.graph import operators
from te.graph.ir import Graph, Node, Value, constant
from te.graph.user_passes import call, rewrite

__all__ = ["Graph", "Node", "Value", "call", "constant", "operators", "rewrite"]
