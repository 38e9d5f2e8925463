"""Finds the indices of a statement, and the subscripts that can bound them."""

import ast
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from te.frontend.notation.expressions import Scope, Unfinished, function_name, is_shape
from te.frontend.notation.syntax import Statement, subscripts_of
from te.ir.expr import Expr
from te.tensor import Tensor

_Guards = frozenset[frozenset[str]]  # the indices in each comparison that a read depends on


@dataclass(frozen=True)
class Use:
    """One subscript of a read. It is made of indices and sizes, and of no loaded value."""

    node: ast.expr
    tensor: str
    axis: int
    size: Expr
    indices: frozenset[str]
    is_guarded: bool  # a condition on the same indices decides whether it is read

    @property
    def is_plain(self) -> bool:
        return isinstance(self.node, ast.Name)


def _operands(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes of an expression in the order of the text, without the names of functions."""
    yield node
    if not is_shape(node):
        for child in ast.iter_child_nodes(node):
            is_callee = isinstance(node, ast.Call) and child is node.func
            if not is_callee or getattr(child, "attr", None) == "astype":
                yield from _operands(child)


class Uses:
    def __init__(self, statement: Statement, scope: Scope) -> None:
        self._scope = scope
        self.indices = self._find_indices(statement)  # each with its first place
        self.all: list[Use] = []
        guards: _Guards = frozenset()
        for bound in statement.bounds:
            self._visit(bound, guards)
        for condition in statement.conditions:
            self._visit(condition, guards)
            guards |= self._guards(condition)
        for root in (*statement.subscripts, statement.value):
            self._visit(root, guards)

    def indices_in(self, *roots: ast.expr) -> frozenset[str]:
        nodes = (node for root in roots for node in _operands(root))
        return frozenset(x.id for x in nodes if isinstance(x, ast.Name) and x.id in self.indices)

    def reads_memory(self, root: ast.expr) -> bool:
        names = (x.id for x in _operands(root) if isinstance(x, ast.Name))
        return any(isinstance(self._scope.names.get(x), Tensor | Unfinished) for x in names)

    def _find_indices(self, statement: Statement) -> dict[str, ast.Name]:
        """An index is a name in a subscript or with a range, which stands for nothing else."""
        nodes = (node for root in statement.expressions for node in _operands(root))
        reads = [node for node in nodes if isinstance(node, ast.Subscript)]
        for read in reads:
            if not is_shape(read):
                self._scope.shape(read.value, len(subscripts_of(read)))
        stated = [x.index for x in statement.ranges.values()]
        for node in (*statement.subscripts, *stated):
            if isinstance(node, ast.Name) and node.id in self._scope.names:
                message = f"{node.id} already has a value, so it is no index. Rename one of them."
                raise self._scope.text.error(node, message)
        found: dict[str, ast.Name] = {}
        for root in (*statement.subscripts, *(read.slice for read in reads), *stated):
            for name in _operands(root):
                if isinstance(name, ast.Name) and name.id not in self._scope.names:
                    found.setdefault(name.id, name)
        return found

    def _guards(self, condition: ast.expr) -> _Guards:
        """A test of data or of a remainder keeps no index in range, and so guards nothing."""
        return frozenset(
            self.indices_in(*pair)
            for node in _operands(condition)
            if isinstance(node, ast.Compare)
            for pair in itertools.pairwise([node.left, *node.comparators])
            if not any(map(self.reads_memory, pair))
            and not any(isinstance(x, ast.Mod) for side in pair for x in ast.walk(side))
        )

    def _visit(self, node: ast.AST, guards: _Guards) -> None:
        if is_shape(node):
            return
        if isinstance(node, ast.Subscript):
            self._add(node, guards)
        tests: list[ast.expr] = []  # each decides whether the children after it are evaluated
        if isinstance(node, ast.IfExp):
            tests = [node.test]
        elif isinstance(node, ast.BoolOp):
            tests = node.values
        elif isinstance(node, ast.Call):
            lazy = {"where": 1, "if_then_else": 1, "all": len(node.args), "any": len(node.args)}
            tests = node.args[: lazy.get(function_name(node), 0)]
        for child in ast.iter_child_nodes(node):
            self._visit(child, guards)
            if isinstance(child, ast.expr) and child in tests:
                guards |= self._guards(child)

    def _add(self, read: ast.Subscript, guards: _Guards) -> None:
        pairs = zip(subscripts_of(read), self._scope.shape(read.value), strict=True)
        for axis, (node, size) in enumerate(pairs):
            indices = self.indices_in(node)
            if size is not None and indices and not self.reads_memory(node):
                tensor = ast.unparse(read.value)
                self.all.append(Use(node, tensor, axis, size, indices, indices in guards))
