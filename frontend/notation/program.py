"""Runs through the statements of a text, and picks the tensors to return."""

import ast
from typing import Any

from te.declare import as_shape
from te.errors import DefinitionError
from te.frontend.notation.expressions import Scope, Unfinished
from te.frontend.notation.ranges import Ranges
from te.frontend.notation.stages import make_stage
from te.frontend.notation.syntax import Statement, Text, parse
from te.ir.expr import Expr
from te.tensor import Tensor


def define(text: str, /, **names: Any) -> Any:
    """The tensors that `text` defines in index notation, with ranges inferred from the reads.

        C = te.define("C[i, j] += A[i, k] * B[k, j]", A=A, B=B)

    `names` are the tensors, scalars and functions that the text uses, and shapes for tensors that
    it defines. The result is what a last line `return X, Y` names, or else each tensor that no
    later statement reads. Several come as a tuple.
    """
    if not isinstance(text, str):
        raise DefinitionError(f"define takes its statements as a str, got {type(text).__name__}.")
    source = Text(text)
    statements, returned = parse(source)
    shapes = {
        x.name: Unfinished(as_shape(names[x.name], x.name))
        for x in statements
        if isinstance(names.get(x.name), tuple | list)
    }
    scope = Scope(source, names | shapes)
    # A starting value, such as a bias, waits for the update that shows its shape.
    waiting: dict[str, list[tuple[Statement, Scope]]] = {}
    unread: dict[str, bool] = {}
    for statement in statements:
        name = statement.name
        ranges = Ranges(statement, scope, _known_shape(statement, scope))
        queue = waiting.setdefault(name, [])
        queue.append((statement, scope))
        if any(size is None for size in ranges.shape):
            result: Any = Unfinished(ranges.shape, ranges.ambiguity())
        else:
            result = None
            for item, then in waiting.pop(name):
                then = then.adding({} if result is None else {name: result})
                known = ranges if len(queue) == 1 else Ranges(item, then, ranges.shape)
                result = make_stage(item, then, known)
        scope = scope.adding({name: result})
        unread |= dict.fromkeys(_names_read(statement) & unread.keys(), False) | {name: True}
    for name in waiting:
        raise scope.names[name].error
    if returned is not None:
        return _returned(returned, scope)
    results = tuple(scope.names[name] for name in unread if unread[name])
    return results if len(results) > 1 else results[0]


def _known_shape(statement: Statement, scope: Scope) -> tuple[Expr | None, ...]:
    rank = len(statement.subscripts)
    if statement.name not in scope.names:
        return (None,) * rank
    if not isinstance(scope.names[statement.name], Tensor | Unfinished):
        raise scope.text.error(
            statement.target,
            f"{statement.name} is defined here, so its keyword must be a shape, as a tuple, or a "
            "tensor to start from.",
        )
    return scope.shape(ast.copy_location(ast.Name(statement.name), statement.target), rank)


def _names_read(statement: Statement) -> set[str]:
    nodes = [node for root in statement.expressions for node in ast.walk(root)]
    measured = {x.value for x in nodes if isinstance(x, ast.Attribute) and x.attr == "shape"}
    return {x.id for x in nodes if isinstance(x, ast.Name) and x not in measured}


def _returned(node: ast.expr, scope: Scope) -> Any:
    if isinstance(node, ast.Tuple):
        return tuple(_returned(item, scope) for item in node.elts)
    if not isinstance(node, ast.Name) or not isinstance(scope.lookup(node), Tensor):
        raise scope.text.error(node, "return takes the names of tensors, as in: return C, D.")
    return scope.names[node.id]
