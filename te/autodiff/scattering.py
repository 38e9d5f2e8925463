"""A term whose indices cannot be solved, as a scatter-add that runs through the stage's points.

Points that differ in an axis which is also a dimension of the result never meet. Such axes are
shared among threads and lanes, so there are no atomics, and the result is the same in every run.

Any number of points may meet in one element, and float32 would drift, so the result is float64.
"""

from collections.abc import Callable, Mapping, Sequence

from te import reduction as reducers
from te.autodiff.terms import Term, stored
from te.declare import spatial_axis
from te.external import extern
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import (
    ZERO,
    Expr,
    Failure,
    IterVar,
    Range,
    Read,
    Var,
    const,
    escaped,
    fail,
    read,
)
from te.ir.stmt import LoopKind
from te.tensor import GradientRule, Tensor
from te.tir.buffer import Buffer
from te.tir.statement import Stmt

_LANES = 64

# The Jacobians of a tensor by others, through nothing but its own stage.
Differentiate = Callable[[Tensor, Sequence[Tensor]], Sequence[Tensor | None]]


def scattered(
    name: str, term: Term, prefix: Sequence[IterVar], differentiate: Differentiate
) -> Tensor:
    scope = {axis: axis.bounds for axis in prefix} | dict(term.scope)
    indices, (guard, value) = [*prefix, *term.place.args], term.adjoint
    shape = [*(axis.bounds.extent for axis in prefix), *term.place.tensor.shape]
    exprs = [value, *guard, *indices, *(bound for pair in scope.values() for bound in pair)]
    inputs = list({x.tensor: None for x in walk.memory_nodes(exprs) if isinstance(x, Read)})

    def body(ins: list[Buffer], outs: list[Buffer]) -> Stmt:
        buffers = dict(zip(inputs, ins, strict=True))

        def loaded(expr: Expr) -> Expr:
            if not isinstance(expr, Read):
                return expr
            element = buffers[expr.tensor][expr.args]
            test, failure = _check(term.stage, expr)
            return make.apply("select", test, element, fail(expr.type, failure, expr.args))

        def in_buffers(expr: Expr) -> Expr:
            return walk.rewrite(expr, loaded)

        place = term.place.with_args(list(map(in_buffers, term.place.args)))
        assert isinstance(place, Read)
        target, (test, failure) = (
            outs[0].element([*prefix, *place.args]),
            _check(term.stage, place),
        )
        check = ir.If(make.negate(test), (ir.Abort(failure, place.args),))
        update = ir.If(
            in_buffers(make.all_of(guard)), (check, ir.Store(target, target + in_buffers(value)))
        )
        ranges = {axis: Range(*map(in_buffers, pair)) for axis, pair in scope.items()}
        return Stmt((_cleared(outs[0]), *_loops(ranges, indices, (update,))))

    result: Tensor = extern([shape], inputs, body, name, "float64")

    def rule(head: Tensor) -> Sequence[Tensor | None]:
        """The result times `head`, summed, is a plain sum over the points. Its gradient is ours."""
        extents = head.shape[: head.ndim - len(shape)]
        leading = [spatial_axis(f"h{n}", extent) for n, extent in enumerate(extents)]
        weights = _copy(head)  # which is then none of the inputs
        axes: dict[Var, IterVar] = {}
        for axis, (begin, extent) in scope.items():
            bounds = Range(*(walk.substitute(x, axes) for x in (begin, extent)))
            axes[axis] = IterVar(axis.name, bounds, IterVar.CommReduce)
        product = walk.substitute(value * read(weights, [*leading, *indices]), axes)
        where = walk.substitute(make.all_of(guard), axes)
        whole = reducers.sum(product, list(axes.values()), where=where)
        return differentiate(stored(f"{name}.weighted", leading, whole).tensor, inputs)

    result.op.gradient_rule = GradientRule(tuple(inputs), rule)
    return result


def _copy(tensor: Tensor) -> Tensor:
    axes = [spatial_axis(f"i{n}", extent) for n, extent in enumerate(tensor.shape)]
    copy: Tensor = stored(tensor.name, axes, read(tensor, axes)).tensor
    return copy


def _check(stage: str, element: Read) -> tuple[Expr, Failure]:
    """Nothing else checks the reads of an extern stage."""
    pairs = zip(element.args, element.tensor.shape, strict=True)
    slots = ", ".join(f"{{{n}}}" for n in range(len(element.args)))
    text = f"The gradient of {escaped(stage)} reads {escaped(element.tensor.name)}[{slots}]"
    test = make.all_of(make.within(index, 0, extent) for index, extent in pairs)
    return test, Failure("bounds", f"{text}, which is out of range.")


def _cleared(buffer: Buffer) -> ir.Stmt:
    place = IterVar("element", None, IterVar.Opaque)
    store = ir.Store(buffer.element([place]), const(0, buffer.dtype))
    size = make.product(buffer.shape)
    return _loops({place: Range(ZERO, size)}, [place], (store,))[0]


def _loops(scope: Mapping[IterVar, Range], indices: Sequence[Expr], body: ir.Body) -> ir.Body:
    def is_apart(axis: IterVar) -> bool:
        begin, extent = scope[axis]
        is_fixed = begin is ZERO and not extent.reads_memory and extent.variables.isdisjoint(scope)
        return is_fixed and any(index is axis for index in indices)

    shared = {axis: scope[axis].extent for axis in scope if is_apart(axis)}
    serial = [axis for axis in scope if axis not in shared]
    others = [*indices[:-1], *(bound for axis in serial for bound in scope[axis])]
    last = indices[-1] if indices else None
    if (
        isinstance(last, IterVar)
        and last in shared
        and not any(last in x.variables for x in others)
    ):
        chunk, extent = IterVar(f"{last.name}.outer", None, IterVar.Opaque), shared.pop(last)
        shared[chunk] = make.ceildiv(extent, _LANES)
        lane, start = IterVar(f"{last.name}.inner", None, IterVar.Opaque), make.mul(chunk, _LANES)
        end = make.minimum(make.sub(extent, start), _LANES)
        inside = (ir.Let(last, make.add(start, lane)), *body)
        body = (ir.For(lane, ZERO, end, LoopKind.VECTORIZED, inside),)
    for axis in reversed(serial):
        body = (ir.For(axis, scope[axis].min, make.add(*scope[axis]), LoopKind.SERIAL, body),)
    if not shared:
        return body
    task = IterVar("task", None, IterVar.Opaque)
    rest: Expr = task
    for axis, extent in reversed(shared.items()):
        body = (ir.Let(axis, make.floormod(rest, extent)), *body)
        rest = make.floordiv(rest, extent)
    count = make.product(make.maximum(extent, 0) for extent in shared.values())
    return (ir.For(task, ZERO, count, LoopKind.PARALLEL, body),)
