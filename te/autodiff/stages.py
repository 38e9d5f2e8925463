"""The terms of one compute: of its values, and through its reduction."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace
from functools import cached_property

from te import dtypes, functions
from te import reduction as reducers
from te.autodiff.chain import Adjoint, propagate, varying_nodes
from te.autodiff.terms import Term, fresh_axes, is_whole_read, stored
from te.errors import DefinitionError
from te.ir import make, walk
from te.ir.combiner import Combiner
from te.ir.expr import FALSE, TRUE, Const, Expr, IterVar, Read, Var, const, integer, read
from te.reduction import Reduction
from te.tensor import ComputeOp, Formula, Operation, Tensor

_product = reducers.comm_reducer(lambda a, b: a * b, lambda dtype: const(1, dtype), "prod")


def _varying_results(formula: Formula, varying: Set[Tensor]) -> set[Var]:
    if (reduction := formula.reduction) is None:
        return set()
    fold, nodes = reduction.combiner, varying_nodes(reduction.sources + reduction.initial, varying)
    slots = list(zip(reduction.sources, reduction.initial, fold.results, strict=True))
    found = {n for n, (x, first, _) in enumerate(slots) if {x.serial, first.serial} & nodes.keys()}
    for _ in slots:  # one accumulator may feed another
        moving = {x for n in found for x in (fold.accumulators[n], fold.values[n])}
        nodes = varying_nodes(fold.results, moving)
        found |= {n for n, (*_, result) in enumerate(slots) if result.serial in nodes}
    return {formula.results[n] for n in found}


def varying_outputs(op: ComputeOp, varying: Set[Tensor]) -> list[Tensor]:
    own = {tensor for tensor in op.input_tensors if tensor in varying}
    nodes = varying_nodes(op.formula.values, {*own, *_varying_results(op.formula, own)})
    return [
        x
        for x, value in zip(op.output_tensors, op.formula.values, strict=True)
        if value.serial in nodes
    ]


def _kind(fold: Combiner, slot: int) -> str | None:
    """How one accumulator is folded: "add", "mul", or by a "choice" of one term."""
    result, pair = fold.results[slot], {fold.accumulators[slot].serial, fold.values[slot].serial}
    if {arg.serial for arg in result.args[-2:]} != pair:
        return None
    return {"add": "add", "mul": "mul"}.get(result.op) or (
        "choice" if result.op in ("max", "min", "select") else None
    )


def looks_for_a_term(op: Operation) -> bool:
    """Whether its gradient may compare its terms with its result, as that of a maximum does.

    Both must then be from one run, since under another schedule terms may be rounded otherwise.
    """
    reduction = op.formula.reduction if isinstance(op, ComputeOp) else None
    return reduction is not None and any(x.op != "add" for x in reduction.combiner.results)


class StageTerms:
    def __init__(self, op: ComputeOp, prefix: Sequence[IterVar], varying: Set[Tensor]) -> None:
        self.op, self.formula, self.prefix = op, op.formula, prefix
        self.varying = {tensor for tensor in op.input_tensors if tensor in varying}
        self.scope = {axis: axis.bounds for axis in op.axis}
        # What the stage has stored need not be computed again.
        self.outputs = {
            value.serial: read(tensor, op.axis)
            for tensor, value in zip(op.output_tensors, self.formula.values, strict=True)
            if not isinstance(value, Const | Read) and value.op != "cast"
        }

    @property
    def reduction(self) -> Reduction:
        assert self.formula.reduction is not None
        return self.formula.reduction

    def terms(self, heads: Mapping[int, Adjoint]) -> Iterator[Term]:
        """`heads` has the adjoints of outputs, by their positions."""
        seeds = [(self.formula.values[n], head) for n, head in heads.items()]
        results = _varying_results(self.formula, self.varying)
        for leaf, adjoint in propagate(self.op.name, seeds, {*self.varying, *results}):
            adjoint = Adjoint(
                tuple(map(self.finished, adjoint.guard)), self.finished(adjoint.value)
            )
            if isinstance(leaf, Read):
                place = leaf.with_args(list(map(self.finished, leaf.args)))
                assert isinstance(place, Read)
                yield Term(self.scope, place, adjoint, self.op.name)
            else:
                slot = next(n for n, result in enumerate(self.formula.results) if result is leaf)
                yield from self.through_reduction(slot, adjoint)

    def finished(self, expr: Expr) -> Expr:
        """`expr`, with reads in place of the stage's values and its reduction's results."""
        expr = walk.replace(expr, self.outputs)
        if expr.variables.isdisjoint(self.formula.results):
            return expr
        return walk.substitute(expr, dict(zip(self.formula.results, self.results, strict=True)))

    @cached_property
    def results(self) -> list[Expr]:
        """Reads of the reduction's results. An epilogue hides them, so they get a stage."""
        op = self.op
        if self.formula.has_epilogue:
            axes = fresh_axes(op.axis)
            renamed: dict[Var, Expr] = dict(zip(op.axis, axes, strict=True))
            reduction = self.reduction.map(lambda expr: walk.substitute(expr, renamed))
            op = ComputeOp(
                f"{op.name}.{reduction.combiner.name}", axes, Formula.reducing(reduction)
            )
        return [read(tensor, self.op.axis) for tensor in op.output_tensors]

    def through_reduction(self, slot: int, adjoint: Adjoint) -> Iterator[Term]:
        reduction, kind = self.reduction, _kind(self.reduction.combiner, slot)
        if kind is None:
            raise DefinitionError(
                f"{self.op.name} cannot be differentiated, since its reducer "
                f"{reduction.combiner.name} is no sum, product or choice of one term. "
                "Give it a rule with te.set_gradient."
            )
        parts = reduction.sources, reduction.initial
        if kind == "choice":  # ties share the adjoint
            hits = [self.is_chosen(slot, values) for values in parts]
            if reduction.initial[slot] is reduction.combiner.identities[slot]:
                hits[1] = FALSE  # it is no term, so it takes no share from those that equal it
            count = make.maximum(self.counted("ties", hits), const(1, self.count_type))
            count = make.cast(count, adjoint.value.type)  # at least 1, as a range may be empty
            adjoint = self.kept(adjoint._replace(value=adjoint.value / count))
            shares = [adjoint.only_if(hit) for hit in hits]
        elif kind == "mul":
            adjoint = self.kept(adjoint)
            others = self.products_of_others([values[slot] for values in parts])
            shares = [adjoint._replace(value=adjoint.value * rest) for rest in others]
        else:
            shares = [self.kept(adjoint)] * 2
        inside = self.scope | dict(zip(reduction.axes, reduction.ranges, strict=True))
        for scope, where, values, share in zip(
            (inside, self.scope), (reduction.where, TRUE), parts, shares, strict=True
        ):
            seed = Adjoint((*make.conjuncts(where), *share.guard), share.value)
            for leaf, found in propagate(self.op.name, [(values[slot], seed)], self.varying):
                assert isinstance(leaf, Read)
                yield Term(scope, leaf, found, self.op.name)

    def kept(self, adjoint: Adjoint) -> Adjoint:
        """Every term needs it, so it is computed once, in a stage."""
        axes, value = [*self.prefix, *self.op.axis], adjoint.value
        inner = value.args[0] if value.op == "cast" else value
        if isinstance(value, Const) or (not adjoint.guard and is_whole_read(inner, axes)):
            return adjoint
        return Adjoint(
            (), stored(f"{self.op.name}.{self.reduction.combiner.name}.grad", axes, adjoint.expr())
        )

    def is_chosen(self, slot: int, values: Sequence[Expr]) -> Expr:
        """Whether a term is the result. In an argmax, its index must be too."""
        fold = self.reduction.combiner
        own = fold.results[slot]
        together = [
            n
            for n, result in enumerate(fold.results)
            if n == slot
            or (own.op == "select" and _kind(fold, n) and result.args[0] is own.args[0])
        ]
        tests = []
        for n in together:
            value, result = values[n], self.results[n]
            is_nan = value.equal(value) if dtypes.is_float(value.type) else TRUE
            tests.append(make.any_of([value.equal(result), make.negate(is_nan)]))
        return make.all_of(tests)

    def folded(self, label: str, reducer: reducers.Reducer, parts: Sequence[Expr]) -> Expr:
        """A stage that folds `parts[0]` over the reduction's terms, starting from `parts[1]`."""
        term, first = parts
        fold = reducer._combiner([term.type], False)
        reduction = replace(self.reduction, combiner=fold, sources=(term,), initial=fold.identities)
        (value,) = fold.combine(reduction.components(), [first])
        return stored(f"{self.op.name}.{label}", self.op.axis, value)

    @property
    def count_type(self) -> str:
        terms = integer(make.product(bounds.extent for bounds in self.reduction.ranges))
        return "int32" if terms is not None and terms < 2**31 - 1 else "int64"

    def counted(self, label: str, tests: Sequence[Expr]) -> Expr:
        return self.folded(label, reducers.sum, [make.cast(x, self.count_type) for x in tests])

    def products_of_others(self, factors: Sequence[Expr]) -> list[Expr]:
        """The whole product over each factor, with the zeros and infinities kept out of that.

        It is in float64, as the whole may be out of range where the others are not. The zeros stay
        in the formula, for the second derivative.
        """
        dtype = dtypes.promote(factors[0].type, "float32")
        factors = [make.cast(x, "float64") for x in factors]
        zero, one = const(0, "float64"), const(1, "float64")
        is_zero = [x.equal(0) for x in factors]
        is_finite = [functions.isfinite(x) for x in factors]
        is_plain = [make.all_of([functions.abs(x) > 0, functions.isfinite(x)]) for x in factors]

        def only(tests: Sequence[Expr], otherwise: Expr) -> list[Expr]:
            return [make.select(test, x, otherwise) for test, x in zip(tests, factors, strict=True)]

        not_finite = list(map(make.negate, is_finite))
        plain, zeros = only(is_plain, one), only(is_zero, zero)
        product, nothing = (
            self.folded("plain", _product, plain),
            self.folded("zero", reducers.sum, zeros),
        )
        infinity = self.folded("infinity", _product, only(not_finite, one))
        counts = self.counted("zeros", is_zero), self.counted("infinities", not_finite)
        found = []
        for n, factor in enumerate(factors):
            other_zeros, other_infinities = (
                count - make.cast(tests[n], count.type)
                for count, tests in zip(counts, (is_zero, not_finite), strict=True)
            )
            sign = make.select(is_finite[n], one, functions.copysign(one, factor))
            rest = product / plain[n] * make.select(other_infinities.equal(0), one, infinity * sign)
            is_lone = make.all_of([other_zeros.equal(1), functions.isfinite(rest)])
            lone = make.select(is_lone, rest * (nothing - zeros[n]), zero)
            found.append(make.cast(make.select(other_zeros.equal(0), rest, lone), dtype))
        return found
