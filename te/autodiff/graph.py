"""One backward pass over a graph: each tensor's adjoint, from those of its consumers."""

from collections.abc import Container, Mapping, Sequence, Set

from te import dtypes
from te.autodiff import equations, stages
from te.autodiff.chain import Adjoint, widened
from te.autodiff.gathering import gathered
from te.autodiff.scans import ScanAdjoint
from te.autodiff.scattering import as_gather, is_shift, scattered
from te.autodiff.terms import Term, axes_for, by_rule, is_whole_read, stored
from te.declare import spatial_axis
from te.errors import DefinitionError
from te.ir import make, walk
from te.ir.expr import Const, Expr, IterVar, Read, const, read
from te.tensor import ComputeOp, GradientRule, Operation, ScanOp, Shape, Tensor, topological


class Backward:
    def __init__(self, prefix: Shape) -> None:
        self.prefix = [spatial_axis(f"h{n}", extent) for n, extent in enumerate(prefix)]
        self.parts: dict[Tensor, list[Term | Tensor]] = {}
        self.adjoints: dict[Tensor, Tensor] = {}
        self.extras: dict[Tensor, list[Tensor]] = {}  # part of a result, but not passed on
        self.identity: Tensor | None = None
        self.sums: set[Operation] = set()  # the stages that were made to add up parts
        # Stages whose adjoints a reverse scan computes, with the dimension that counts its steps.
        self.cell: Mapping[Operation, int | None] = {}

    def nested(self) -> "Backward":
        """A pass of its own, whose terms are valid in this one."""
        inner = Backward(())
        inner.prefix, inner.cell = self.prefix, self.cell
        return inner

    def run(self, output: Tensor, head: Tensor | None, inputs: Sequence[Tensor]) -> list[Tensor]:
        """With no head, the prefix is the output's shape."""
        self.seed(output, head)
        self.sweep([output.op], set(inputs), frozenset())
        results: list[Tensor] = []
        for tensor in inputs:  # each must be a stage of its own, to be an output of a kernel
            found = self.whole(tensor)
            if found is head or found in results or not isinstance(found.op, ComputeOp):
                axes = self.axes_of(tensor)
                found = stored(f"{tensor.name}.grad", axes, read(found, axes)).tensor
            results.append(found)
        return results

    def sweep(
        self,
        roots: Sequence[Operation],
        wanted: Set[Tensor],
        held: Set[Tensor],
        by_formula: bool = False,
        only: Container[Operation] | None = None,
    ) -> None:
        """No adjoint passes through those `held`. `by_formula` ignores the rules of `roots`.

        With `only`, other stages are not visited, and their outputs keep the parts that they get.
        """

        def rule_of(op: Operation) -> GradientRule | None:
            return None if by_formula and op in roots else op.gradient_rule

        def sources(op: Operation) -> list[Tensor]:
            rule = rule_of(op)
            return [x for x in (op.input_tensors if rule is None else rule.inputs) if x not in held]

        varying = set(wanted)
        uncovered: dict[Operation, set[Tensor]] = {}
        order = []
        for op in topological(roots, lambda op: [tensor.op for tensor in sources(op)]):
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
            if only is not None and op not in only:
                continue
            if is_past_rule:
                self.past_rule(op, uncovered[op], held)
            elif isinstance(op, ScanOp) and rule_of(op) is None:
                ScanAdjoint(op, self).run(wanted, held, varying)
            else:
                self.visit(op, rule_of(op), varying)

    def past_rule(self, op: Operation, wanted: Set[Tensor], held: Set[Tensor]) -> None:
        """A rule stands for the paths through its inputs. The others follow the formulas.

        They get a pass of their own, or what they add to a stage on the way would reach the
        rule's inputs a second time.
        """
        assert op.gradient_rule is not None
        inner = self.nested()
        inner.parts = {x: [self.adjoint(x)] for x in op.output_tensors if x in self.parts}
        inner.sweep([op], wanted, {*held, *op.gradient_rule.inputs}, by_formula=True)
        for tensor in wanted & (inner.parts.keys() | inner.extras.keys()):
            self.extras.setdefault(tensor, []).append(inner.whole(tensor))

    def whole(self, tensor: Tensor) -> Tensor:
        if tensor not in self.extras:
            return self.adjoint(tensor)
        axes, parts = self.axes_of(tensor), [self.adjoint(tensor), *self.extras[tensor]]
        total = make.cast(_sum([widened(read(x, axes)) for x in parts]), self.dtype_of(tensor))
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

    def visit(self, op: Operation, rule: GradientRule | None, varying: Set[Tensor]) -> None:
        if rule is not None:
            parts = by_rule(op, list(map(self.adjoint, op.output_tensors)))
            for tensor, part in zip(rule.inputs, parts, strict=True):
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

    def axes_of(self, tensor: Tensor) -> list[IterVar]:
        return [*self.prefix, *axes_for(tensor)]

    def element(self, tensor: Tensor, indices: Sequence[Expr], may_reduce: bool) -> Expr:
        """One of the adjoint: its formula if that was made here, which spares a stage."""
        found = self.whole(tensor) if tensor.op in self.cell else self.adjoint(tensor)
        op = found.op
        if op in self.sums and isinstance(op, ComputeOp) and (may_reduce or not op.reduce_axis):
            return walk.substitute(op.body[0], dict(zip(op.axis, indices, strict=True)))
        return read(found, indices)

    def dtype_of(self, tensor: Tensor) -> str:
        """That of its adjoint. One that is rounded at every step of a scan would drift."""
        return dtypes.promote(tensor.dtype, "float32") if tensor.op in self.cell else tensor.dtype

    def adjoint(self, tensor: Tensor) -> Tensor:
        if tensor not in self.adjoints:
            name, axes = f"{tensor.name}.grad", self.axes_of(tensor)
            parts = self.parts.get(tensor, [])
            values = [self.value(name, part, axes, len(parts) > 1) for part in parts]
            values = [x for x in values if not (isinstance(x, Const) and x.value == 0)]
            dtype = self.dtype_of(tensor)
            total = make.cast(_sum(values) if values else const(0, dtype), dtype)
            if total.op == "cast" and total.args[0].op == "cast":  # only widened on the way
                inner = total.args[0].args[0]
                total = inner if inner.type == total.type else total
            if not (isinstance(total, Read) and is_whole_read(total, axes)):
                total = stored(name, axes, total)
                self.sums.add(total.tensor.op)
            self.adjoints[tensor] = total.tensor
        return self.adjoints[tensor]

    def value(self, name: str, part: Term | Tensor, axes: list[IterVar], has_others: bool) -> Expr:
        if isinstance(part, Tensor):
            return widened(read(part, axes))
        name = f"{name}.{part.stage}" if has_others else name
        op, own = part.place.tensor.op, axes[len(self.prefix) :]
        part = as_gather(part)
        solution, time = equations.solve(part, self.prefix, own), self.cell.get(op)
        # A step cannot send its terms to another that is picked by data.
        if solution is None and op in self.cell and (time is None or not is_shift(part, time)):
            part = equations.by_search(part)
            if (solution := equations.solve(part, self.prefix, own)) is None:
                raise DefinitionError(
                    f"{part.stage} cannot be differentiated in a scan, since it reads steps of "
                    f"{part.place.tensor.name} in a range that is loaded from a tensor. Reduce over"
                    " a fixed range with `where`, or give the scan a rule with te.set_gradient."
                )
        if solution is None:
            value = scattered(part, own)
            return stored(name, axes, value) if has_others else value
        # In a sum over steps, the zeros of a padding would meet steps that do not exist yet.
        is_over_steps = op in self.cell and time is None
        ordered = own if is_over_steps else [] if time is None else [own[time]]
        value, reduces = gathered(name, part, solution, self.prefix, ordered, not is_over_steps)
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
