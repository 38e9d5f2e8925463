"""One backward pass over a graph: each tensor's adjoint, from those of its consumers."""

from collections.abc import Collection, Sequence, Set
from typing import Any

from te import dtypes
from te.arith.facts import Facts
from te.arith.simplify import simple_form
from te.autodiff import equations, stages
from te.autodiff.chain import Adjoint, widened
from te.autodiff.gathering import gathered
from te.autodiff.scattering import scattered
from te.autodiff.terms import Term, is_whole_read, stored
from te.declare import spatial_axis
from te.errors import DefinitionError
from te.ir import make
from te.ir.expr import Const, Expr, IterVar, Read, const, read
from te.tensor import ComputeOp, GradientRule, Operation, Shape, Tensor, topological


def has_shape(tensor: Tensor, shape: Shape) -> bool:
    return tensor.ndim == len(shape) and all(
        simple_form(make.sub(a, b), Facts()).value == 0
        for a, b in zip(tensor.shape, shape, strict=True)
    )


class Backward:
    def __init__(self, prefix: Shape) -> None:
        self.prefix = [spatial_axis(f"h{n}", extent) for n, extent in enumerate(prefix)]
        self.parts: dict[Tensor, list[Term | Tensor]] = {}
        self.adjoints: dict[Tensor, Tensor] = {}
        self.extras: dict[Tensor, list[Tensor]] = {}  # part of a result, but not passed on
        self.identity: Tensor | None = None

    def run(self, output: Tensor, head: Tensor | None, inputs: Sequence[Tensor]) -> list[Tensor]:
        """With no head, the prefix is the output's shape."""
        self.seed(output, head)
        self.sweep(output.op, set(inputs), frozenset(), by_formula=False)
        results: list[Tensor] = []
        for tensor in inputs:  # each must be a stage of its own, to be an output of a kernel
            found = self.whole(tensor)
            if found is head or found in results or not isinstance(found.op, ComputeOp):
                axes = self.axes_of(tensor)
                found = stored(f"{tensor.name}.grad", axes, read(found, axes)).tensor
            results.append(found)
        return results

    def sweep(
        self, root: Operation, wanted: Set[Tensor], held: Set[Tensor], by_formula: bool
    ) -> None:
        """No adjoint passes through those `held`. `by_formula` ignores the rule of `root`."""

        def rule_of(op: Operation) -> GradientRule | None:
            return None if by_formula and op is root else op.gradient_rule

        def sources(op: Operation) -> list[Tensor]:
            rule = rule_of(op)
            return [x for x in (op.input_tensors if rule is None else rule.inputs) if x not in held]

        varying = set(wanted)
        uncovered: dict[Operation, set[Tensor]] = {}
        order = []
        for op in topological([root], lambda op: [tensor.op for tensor in sources(op)]):
            if not varying.isdisjoint(sources(op)):
                varying.update(x for x in _varying(op, rule_of(op), varying) if x not in held)
                order.append((op, False))
            if (rule := rule_of(op)) and (found := _reached(op, {*held, *rule.inputs}) & wanted):
                uncovered[op] = found
                varying.update(x for x in _varying(op, rule, varying) if x not in held)
                order.append((op, True))
        for op, is_past_rule in reversed(order):
            if not any(tensor in self.parts for tensor in op.output_tensors):
                continue
            if is_past_rule:
                self.past_rule(op, uncovered[op], held)
            else:
                self.visit(op, rule_of(op), varying)

    def past_rule(self, op: Operation, wanted: Set[Tensor], held: Set[Tensor]) -> None:
        """A rule stands for the paths through its inputs. The others follow the formulas.

        They get a pass of their own, or what they add to a stage on the way would reach the
        rule's inputs a second time.
        """
        assert op.gradient_rule is not None
        inner = Backward(tuple(axis.bounds.extent for axis in self.prefix))
        inner.parts = {x: [self.adjoint(x)] for x in op.output_tensors if x in self.parts}
        inner.sweep(op, wanted, {*held, *op.gradient_rule.inputs}, by_formula=True)
        for tensor in wanted & (inner.parts.keys() | inner.extras.keys()):
            self.extras.setdefault(tensor, []).append(inner.whole(tensor))

    def whole(self, tensor: Tensor) -> Tensor:
        if tensor not in self.extras:
            return self.adjoint(tensor)
        axes, parts = self.axes_of(tensor), [self.adjoint(tensor), *self.extras[tensor]]
        total = make.cast(_sum([widened(read(x, axes)) for x in parts]), tensor.dtype)
        summed: Tensor = stored(f"{tensor.name}.grad", axes, total).tensor
        return summed

    def seed(self, output: Tensor, head: Tensor | None) -> None:
        if head is None:
            axes = self.axes_of(output)
            diagonal = self.diagonal(axes[len(self.prefix) :], output.dtype).expr()
            head = self.identity = stored(f"{output.name}.identity", axes, diagonal).tensor
        self.parts[output] = [head]

    def diagonal(self, axes: Sequence[IterVar], dtype: str) -> Adjoint:
        return Adjoint(tuple(map(make.eq, self.prefix, axes)), const(1, dtype))

    def visit(self, op: Operation, rule: GradientRule | None, varying: Collection[Tensor]) -> None:
        if rule is not None:
            for tensor, part in zip(rule.inputs, self.by_rule(op, rule), strict=True):
                if part is not None and tensor in varying:
                    self.parts.setdefault(tensor, []).append(part)
        elif isinstance(op, ComputeOp):
            heads = {
                x.value_index: self.head_of(x, op.axis)
                for x in op.output_tensors
                if x in self.parts
            }
            own = {tensor for tensor in op.input_tensors if tensor in varying}
            for term in stages.StageTerms(op, self.prefix, own).terms(heads):
                self.parts.setdefault(term.place.tensor, []).append(term)
        else:
            kind = type(op).__name__.removesuffix("Op").lower()
            raise DefinitionError(
                f"{op.name} cannot be differentiated, since it is a stage of kind {kind}. "
                "Give it a rule with te.set_gradient."
            )

    def head_of(self, tensor: Tensor, axes: Sequence[IterVar]) -> Adjoint:
        if self.parts[tensor] == [self.identity]:  # as equations, it costs no sum
            return self.diagonal(axes, dtypes.promote(tensor.dtype, "float32"))
        return Adjoint((), widened(read(self.adjoint(tensor), [*self.prefix, *axes])))

    def by_rule(self, op: Operation, rule: GradientRule) -> Sequence[Any]:
        found = rule.function(*map(self.adjoint, op.output_tensors))
        parts = found if isinstance(found, list | tuple) else [found]
        if len(parts) != len(rule.inputs):
            raise DefinitionError(
                f"The gradient rule of {op.name} must return {len(rule.inputs)} results, "
                f"one for each input. It returned {found!r}."
            )
        for tensor, part in zip(rule.inputs, parts, strict=True):
            shape = tuple(axis.bounds.extent for axis in self.axes_of(tensor))
            if part is not None and not (isinstance(part, Tensor) and has_shape(part, shape)):
                raise DefinitionError(
                    f"The gradient rule of {op.name} must return a tensor of shape {shape} for "
                    f"{tensor.name}. It returned {part!r}."
                )
        return parts

    def axes_of(self, tensor: Tensor) -> list[IterVar]:
        """New axes for the adjoint, with the names that the tensor's own have."""
        own = tensor.op.axis if isinstance(tensor.op, ComputeOp) else []
        names = [axis.name for axis in own] or [f"i{n}" for n in range(tensor.ndim)]
        return [*self.prefix, *map(spatial_axis, names, tensor.shape)]

    def adjoint(self, tensor: Tensor) -> Tensor:
        if tensor not in self.adjoints:
            name, axes = f"{tensor.name}.grad", self.axes_of(tensor)
            parts = self.parts.get(tensor, [])
            values = [self.value(name, part, axes, len(parts) > 1) for part in parts]
            values = [x for x in values if not (isinstance(x, Const) and x.value == 0)]
            total = make.cast(_sum(values) if values else const(0, tensor.dtype), tensor.dtype)
            if total.op == "cast" and total.args[0].op == "cast":  # only widened on the way
                inner = total.args[0].args[0]
                total = inner if inner.type == total.type else total
            if not (isinstance(total, Read) and is_whole_read(total, axes)):
                total = stored(name, axes, total)
            self.adjoints[tensor] = total.tensor
        return self.adjoints[tensor]

    def value(self, name: str, part: Term | Tensor, axes: list[IterVar], has_others: bool) -> Expr:
        if isinstance(part, Tensor):
            return widened(read(part, axes))
        name = f"{name}.{part.stage}" if has_others else name
        solution = equations.solve(part, self.prefix, axes[len(self.prefix) :])
        if solution is None:
            sums = scattered(name, part, self.prefix, _own_jacobians)
            return make.cast(read(sums, axes), part.adjoint.value.type)
        value, reduces = gathered(name, part, solution, self.prefix)
        return stored(name, axes, value) if reduces and has_others else value


def _sum(values: Sequence[Expr]) -> Expr:
    total = values[0]
    for value in values[1:]:
        total = total + value
    return total


def _varying(op: Operation, rule: GradientRule | None, varying: Set[Tensor]) -> list[Tensor]:
    if isinstance(op, ComputeOp) and rule is None:
        return stages.varying_outputs(op, varying)
    return _floats(op.output_tensors)


def _floats(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [tensor for tensor in tensors if dtypes.is_float(tensor.dtype)]


def _reached(op: Operation, stops: Set[Tensor]) -> set[Tensor]:
    """What can change `op` while `stops` stay as they are."""

    def sources(op: Operation) -> list[Tensor]:
        return [x for x in _floats(op.input_tensors) if x not in stops]

    return set(topological(sources(op), lambda tensor: sources(tensor.op)))


def _own_jacobians(output: Tensor, inputs: Sequence[Tensor]) -> list[Tensor | None]:
    backward = Backward(output.shape)
    backward.seed(output, None)
    backward.visit(output.op, None, _floats(inputs))
    return [backward.adjoint(x) if x in backward.parts else None for x in inputs]
