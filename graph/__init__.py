"""Whole programs as graphs of operators, and their compiler to one kernel.

`ir.py` has the graph, `operators/` what its nodes compute, `passes/` the rewrites, and
`compiler.py` the driver. Like another framework, this uses only the public names of te and topi.
"""
