"""One pass of an operator, forward or backward, and the passes that derive from it.

A backward pass is a function of the inputs and the heads, and is differentiated as that. Saved
outputs only spare its kernel some work. So no derivative has to pass through them, and the rules of
`te.set_gradient` hold at every order.
"""

import json
from collections.abc import Sequence
from typing import TypeAlias

from te import dtypes
from te.autodiff import gradient, set_gradient
from te.autodiff.stages import looks_for_a_term
from te.declare import compute, placeholder
from te.errors import Error
from te.frontend.torch.rewriting import reached
from te.ir.expr import Read
from te.tensor import ComputeOp, PlaceholderOp, Tensor

Places: TypeAlias = tuple[int, ...]
# What `derivative` takes, for each step from the forward pass.
Steps: TypeAlias = tuple[tuple[Places, Places, Places], ...]


class Computation:
    """`outputs` from `operands`, which are placeholders or stages whose values were saved.

    In a backward pass the operands are the heads, then those at `sources` among the operands and
    outputs of the pass before. If it has a `failure`, its outputs only tell their shapes.
    """

    def __init__(
        self,
        operands: Sequence[Tensor],
        outputs: Sequence[Tensor],
        steps: Steps = (),
        sources: Places = (),
        failure: Error | None = None,
    ) -> None:
        self.operands, self.outputs = list(operands), list(outputs)
        self.steps, self.sources, self.failure = steps, sources, failure
        self.label = json.dumps(steps, separators=(",", ":"))
        needed = set(reached(outputs, operands))
        # The others are kept only for a further derivative. The first tells the device.
        self.read = tuple(n for n, x in enumerate(operands) if x in needed or n == 0 or not steps)
        self.float_outputs = _floats(outputs)
        self._heads = [placeholder(x.shape, x.dtype, f"{x.name}.head") for x in outputs]
        self._gradients: dict[tuple[Places, Places], list[Tensor]] = {}
        self._derivatives: dict[tuple[Places, Places, Places | None], Computation] = {}

    def find(self, label: str) -> "Computation":
        """The pass with this label. A compiled graph may name it before this process derived it."""
        found = self
        for step in json.loads(label):
            found = found.derivative(*map(tuple, step))
        return found

    def whole_derivative(self) -> "Computation":
        return self.derivative(self.float_outputs, _floats(self.operands))

    def derivative(
        self, heads: Places, wanted: Places, kept: Places | None = None
    ) -> "Computation":
        """The gradients of the `wanted` operands, given those of the outputs at `heads`.

        It may use the operands and outputs at `kept`, which by default are all.
        """
        key = heads, wanted, kept
        if key not in self._derivatives:
            made = self._derive(heads, wanted, kept)
            # One that uses the same sources is the same pass, and has the same kernels.
            self._derivatives[key] = self._derivatives.setdefault(made.steps[-1], made)
        return self._derivatives[key]

    def _derive(self, heads: Places, wanted: Places, kept: Places | None) -> "Computation":
        known = self.operands + self.outputs
        offered = range(len(known)) if kept is None else kept
        inputs = [n for n in offered if isinstance(known[n].op, PlaceholderOp)]
        failure = None
        try:
            results = self._gradient(heads, wanted)
        except Error as error:  # it is raised only if the pass is run
            failure, used = error.with_traceback(None), set(inputs)
            results = [placeholder(known[n].shape, known[n].dtype) for n in wanted]
        else:
            usable = {known[n]: n for n in offered if _may_stand_in(known[n])}
            used = {usable[x] for x in reached(results, list(usable)) if x in usable}
            whole = set(reached(results, []))
            has_rules = any(x.op.gradient_rule for x in whole)  # which may read any input
            used.update(n for n in inputs if has_rules or known[n] in whole)
        sources = tuple(sorted(used))
        operands = [self._heads[n] for n in heads] + [known[n] for n in sources]
        return Computation(
            operands, results, (*self.steps, (heads, wanted, sources)), sources, failure
        )

    def _gradient(self, heads: Places, wanted: Places) -> list[Tensor]:
        if (heads, wanted) not in self._gradients:
            outputs, given = [self.outputs[n] for n in heads], [self._heads[n] for n in heads]
            results = joint_gradient(outputs, given, [self.operands[n] for n in wanted])
            self._gradients.setdefault((heads, wanted), results)
        return self._gradients[heads, wanted]


def joint_gradient(
    outputs: Sequence[Tensor], heads: Sequence[Tensor], inputs: Sequence[Tensor]
) -> list[Tensor]:
    # One stage that hands each output its head, so that outputs share a backward pass.
    root = compute((), lambda: 0.0, "root")
    set_gradient(root, list(outputs), lambda _: list(heads))
    results: list[Tensor] = gradient(root, list(inputs), root)
    return results


def _floats(tensors: Sequence[Tensor]) -> Places:
    return tuple(n for n, tensor in enumerate(tensors) if dtypes.is_float(tensor.dtype))


def _may_stand_in(tensor: Tensor) -> bool:
    """Whether a saved value serves as well as one that the backward kernel computes."""
    op = tensor.op
    if not (isinstance(op, ComputeOp) and op.formula.reduction and looks_for_a_term(op)):
        return True
    terms = [x for x in op.formula.reduction.sources if dtypes.is_float(x.type)]
    return all(isinstance(x, Read) and isinstance(x.tensor.op, PlaceholderOp) for x in terms)
