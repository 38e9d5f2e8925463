"""Passes of a script's own: `stmt_functor`, `prim_func_pass` and `tir.add_lower_pass`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from te import loops
from te.arith.simplify_body import function_facts, simplify_body
from te.errors import ArgumentError, DefinitionError
from te.frontend.classic.missing import Missing
from te.frontend.classic.tir import nodes, statements
from te.frontend.classic.tir.statements import body_of, view
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import Expr
from te.loops.written import as_type
from te.schedule.lowering.user_passes import run_user_passes
from te.tir.statement import Stmt

_Callback = Callable[[Any], Any] | None


def ir_transform(
    stmt: Any, preorder: _Callback, postorder: _Callback, only_enable: Sequence[str] | None = None
) -> Any:
    """A callback returns a node's replacement, or None. One from `preorder` is not entered."""
    if isinstance(only_enable, str):
        raise ArgumentError(f"only_enable must be a list of names, such as [{only_enable!r}].")
    classes = nodes.CLASSES | statements.CLASSES
    named = (classes.get(name.removeprefix("tir.")) for name in only_enable or ())
    wanted = tuple(x for x in named if isinstance(x, type)) if only_enable else object

    def ask(callback: _Callback, node: Any) -> Any:
        return callback(node) if callback and isinstance(node, wanted) else None

    def answer(callback: _Callback, expr: Expr) -> Expr | None:
        return None if (found := ask(callback, expr)) is None else as_type(found, expr.type, expr)

    def expression(root: Expr) -> Expr:
        done: dict[int, Expr] = {}

        def operands(expr: Expr) -> Sequence[Expr]:
            if (found := answer(preorder, expr)) is None:
                return expr.args
            done[expr.serial] = found
            return ()

        walk.postorder([root], operands)
        return walk.rewrite(
            root, lambda x: x if (y := answer(postorder, x)) is None else y, memo=done
        )

    def visit(body: ir.Body) -> ir.Body:
        if len(body) == 1 and isinstance(stage := body[0], ir.Produce):
            inner = visit(stage.body)
            return body if inner is stage.body else (replace(stage, body=inner),)
        node = view(body)
        if (found := ask(preorder, node)) is not None:
            return body_of(found)
        changes: list[bool] = []

        def noting(change: Callable[[Any], Any]) -> Callable[[Any], Any]:
            def noted(old: Any) -> Any:
                changes.append((new := change(old)) is not old)
                return new

            return noted

        # What is not changed stays the same node, which scripts rely on.
        mapped = node.mapped(noting(visit), noting(expression))
        body = mapped if any(changes) else body
        found = ask(postorder, view(body))
        return body if found is None or make.same(new := body_of(found), body) else new  # type: ignore[arg-type]

    return expression(stmt.as_expr()) if _is_expression(stmt) else view(visit(body_of(stmt)))


def _is_expression(node: Any) -> bool:
    if not isinstance(node, Expr | Stmt):
        raise DefinitionError(f"Expected a statement, such as f.body, or an expression: {node!r}.")
    return isinstance(node, Expr)


def post_order_visit(stmt: Any, fvisit: Callable[[Any], Any]) -> None:
    def visit(node: Any) -> None:
        fvisit(node)

    ir_transform(stmt, None, visit)


def pre_order_visit(stmt: Any, fvisit: Callable[[Any], Any]) -> None:
    """It enters the nodes for which `fvisit` is true."""
    ir_transform(stmt, lambda node: None if fvisit(node) else node, None)


def substitute(node: Any, vmap: Mapping[Any, Any]) -> Any:
    if _is_expression(node):
        return loops.substitute(node, dict(vmap))
    return view(loops.substitute(body_of(node), dict(vmap)))


class PassInfo(NamedTuple):
    name: str
    opt_level: int
    required: Sequence[str] = ()


@dataclass(frozen=True)
class PrimFuncPass:
    """Called with a result of `tvm.lower`, it gives a new one."""

    function: Callable[[Any, Any, Any], Any]  # of the function, its module and the context
    info: PassInfo

    def __call__(self, mod: Any) -> Any:
        from te.frontend.classic.lowering import Lowered, PassContext

        if not isinstance(mod, Lowered):
            raise ArgumentError(f"The pass {self.info.name} takes a result of lower, got {mod!r}.")

        def run(function: ir.Function) -> Any:
            found = self.function(mod, mod, PassContext.current())
            return found.function if isinstance(found, Lowered) else found

        run.__name__ = self.info.name
        return replace(mod, function=run_user_passes(mod.function, [run]))


def prim_func_pass(
    pass_func: Any = None,
    opt_level: int = 0,
    name: str | None = None,
    required: Sequence[str] | None = None,
    traceable: bool = False,
) -> Any:
    """Makes a pass of `f(function, module, context)`, or of a class with `transform_function`."""
    if pass_func is None:
        return functools.partial(prim_func_pass, opt_level=opt_level, name=name, required=required)
    title = name or getattr(pass_func, "__name__", type(pass_func).__name__)
    info = PassInfo(title, opt_level, tuple(required or ()))
    if not isinstance(pass_func, type):
        return PrimFuncPass(pass_func, info)

    def call(self: Any, mod: Any) -> Any:
        return PrimFuncPass(self.transform_function, info)(mod)

    return type(pass_func.__name__, (pass_func,), {"__call__": call, "info": info})


def Apply(ftransform: Callable[[Any], Any]) -> PrimFuncPass:
    return PrimFuncPass(lambda f, mod, context: ftransform(f), PassInfo("Apply", 0))


def Simplify() -> PrimFuncPass:
    def simplified(f: Any, mod: Any, context: Any) -> Any:
        return f.with_body(view(simplify_body(f.function.body, function_facts(f.function))))

    return PrimFuncPass(simplified, PassInfo("tir.Simplify", 0))


class Sequential:
    """Runs those of its passes that the context enables."""

    def __init__(
        self, passes: Iterable[Any] = (), opt_level: int = 0, name: str = "sequential", **_: Any
    ) -> None:
        self.passes, self.info = list(passes), PassInfo(name, opt_level)

    def __call__(self, mod: Any) -> Any:
        from te.frontend.classic.lowering import PassContext

        context = PassContext.current()
        for each in map(_as_pass, self.passes):
            name, level, _ = each.info
            is_wanted = level <= context.opt_level or name in (context.required_pass or ())
            if is_wanted and name not in (context.disabled_pass or ()):
                mod = each(mod)
        return mod


def _as_pass(given: Any) -> Any:
    """Before 0.7, a pass was a function from a statement to a statement."""
    if isinstance(getattr(given, "info", None), PassInfo):
        return given
    if not callable(given):
        raise ArgumentError(f"Expected a result of tir.transform.prim_func_pass, got {given!r}.")

    def run(f: Any, mod: Any, context: Any) -> Any:
        return None if (found := given(f.body)) is None else f.with_body(found)

    return prim_func_pass(run, name=getattr(given, "__name__", None))


def lower_passes(listed: Any) -> Sequential:
    """Those of `tir.add_lower_pass`. All phases follow te's lowering, one after another."""
    pairs = list(listed) if isinstance(listed, list | tuple) else [listed]
    for pair in pairs:
        if not (isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[0], int)):
            raise ArgumentError(f"tir.add_lower_pass takes a list of (phase, pass), got {pair!r}.")
    return Sequential(each for _, each in sorted(pairs, key=lambda pair: min(pair[0], 3)))


def _with_rest_missing(module: str, *provided: Any, **renamed: Any) -> dict[str, Any]:
    names = {x.__name__: x for x in provided} | renamed
    return names | {"__fallback__": lambda name: Missing(f"tvm.{module}.{name}")}


MODULES: dict[str, Callable[[], dict[str, Any]]] = {
    "tir.stmt_functor": lambda: _with_rest_missing(
        "tir.stmt_functor", ir_transform, post_order_visit, pre_order_visit, substitute
    ),
    "tir.transform": lambda: _with_rest_missing(
        "tir.transform", prim_func_pass, PrimFuncPass, Apply, Simplify
    ),
    "ir_pass tir.ir_pass": lambda: _with_rest_missing(
        "ir_pass", IRTransform=ir_transform, PostOrderVisit=post_order_visit, Substitute=substitute
    ),
}
