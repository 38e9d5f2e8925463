"""Einstein summation: reads the subscripts, and contracts the operands two at a time."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence

import te
from topi import _checks, _mapping
from topi._checks import Size
from topi._operators.contraction import Factor, contract, labels_of

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")
# What a symbolic size is taken to be when the order of contraction is chosen.
_TYPICAL_SIZE = 256


def _labels(term: str, broadcast: int) -> list[str]:
    """The labels of a term whose ellipsis, if it has one, stands for `broadcast` axes."""
    match = _TERM.fullmatch(term)
    if match is None:
        raise _checks.error("einsum", f"{term!r} must be letters with at most one '...'")
    # These are numbered from the back, where broadcasting aligns them.
    middle = [f"e{n}" for n in reversed(range(broadcast))] if match[2] else []
    return [*match[1], *middle, *match[3]]


def _parse(subscripts: object, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand, and those of the output."""
    if not isinstance(subscripts, str):
        raise _checks.error("einsum", f"subscripts must be a string, got {subscripts!r}")
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(ranks):
        raise _checks.error(
            "einsum", f"{subscripts!r} needs {len(terms)} operands, got {len(ranks)}"
        )
    spare = [rank - len(_labels(term, 0)) for term, rank in zip(terms, ranks, strict=True)]
    inputs = list(map(_labels, terms, spare))
    for n, (labels, rank) in enumerate(zip(inputs, ranks, strict=True)):
        if len(labels) != rank:
            raise _checks.error("einsum", f"{terms[n]!r} does not fit operand {n} of rank {rank}")
    if not arrow:
        right = "..." + "".join(sorted(x for x in left if x.isalpha() and left.count(x) == 1))
    output = _labels(right, max(spare))
    if max(spare) and "..." not in right:
        raise _checks.error("einsum", f"the output of {subscripts!r} needs '...' too")
    for label in output:
        if output.count(label) > 1 or not any(label in labels for labels in inputs):
            problem = f"{label!r} must be in an operand, and only once in the output"
            raise _checks.error("einsum", problem)
    return inputs, output


def _sizes(operands: Sequence[te.Tensor], inputs: Sequence[Sequence[str]]) -> dict[str, Size]:
    met: dict[str, list[Size]] = {}
    for tensor, labels in zip(operands, inputs, strict=True):
        for label, size in zip(labels, _checks.shape_of(tensor), strict=True):
            met.setdefault(label, []).append(size)
    sizes = {label: _mapping.common_size(found) for label, found in met.items()}
    for label, size in sizes.items():
        if size is None:
            shown = repr(label) if len(label) == 1 else "an axis of '...'"
            raise _checks.error("einsum", f"{shown} has the sizes {met[label]}, which differ")
    return sizes


def _factor(n: int, tensor: te.Tensor, labels: Sequence[str], sizes: Mapping[str, Size]) -> Factor:
    # An axis of size 1 broadcasts against other operands, but not along a diagonal.
    moving = {x for x, size in zip(labels, tensor.shape, strict=True) if _checks.fixed(size) != 1}
    own = [label if label in moving else None for label in labels]
    wanted = [1 if label is None else sizes[label] for label in own]
    return Factor(_checks.shaped("einsum", f"operand {n}", tensor, wanted), own)


class _Network:
    """The factors that are left to multiply."""

    def __init__(
        self, factors: list[Factor], output: list[str], sizes: Mapping[str, Size], dtype: str
    ) -> None:
        self.factors, self.output, self.sizes, self.dtype = factors, output, sizes, dtype

    def _divided(self, chosen: Sequence[int]) -> tuple[list[Factor], list[Factor], list[str]]:
        """The chosen factors, the others, and the labels that the product of the first keeps."""
        group = [self.factors[n] for n in chosen]
        others = [factor for n, factor in enumerate(self.factors) if n not in chosen]
        needed = {*self.output, *labels_of(others)}
        return group, others, [label for label in labels_of(group) if label in needed]

    def _volume(self, labels: Iterable[str]) -> int:
        return math.prod(_checks.fixed(self.sizes[label]) or _TYPICAL_SIZE for label in labels)

    def cost(self, pair: Sequence[int]) -> tuple[bool, int, int]:
        """Outer products come last. Otherwise the most memory saved wins, then the least work."""
        group, _, kept = self._divided(pair)
        first, second = (labels_of([factor]) for factor in group)
        growth = self._volume(kept) - self._volume(first) - self._volume(second)
        return set(first).isdisjoint(second), growth, self._volume(labels_of(group))

    def merge(self, chosen: Sequence[int]) -> None:
        """Puts one factor in the place of the first of these, and drops the rest."""
        group, others, kept = self._divided(chosen)
        if len(group) > 1 or kept != labels_of(group):
            tensor = contract(group, kept, self.sizes, self.dtype, "T_einsum_part")
            self.factors = [*others[: chosen[0]], Factor(tensor, kept), *others[chosen[0] :]]


@te.tag_scope("einsum")
def einsum(subscripts: str, *operand: te.Tensor) -> te.Tensor:
    """The sum of products that `subscripts` describes in NumPy's notation, such as "ij,jk->ik".

    Operands are contracted in pairs, in an order that keeps the results small. 16-bit floats stay
    in float32 until the end.
    """
    operands = _checks.tensors("einsum", "operand", operand)
    inputs, output = _parse(subscripts, [tensor.ndim for tensor in operands])
    sizes, dtype = _sizes(operands, inputs), _mapping.common_dtype(operands)
    factors = [_factor(n, tensor, inputs[n], sizes) for n, tensor in enumerate(operands)]
    network = _Network(factors, output, sizes, _checks.accumulator(dtype))
    if len(factors) > 1:
        for n in range(len(factors)):  # sums over what only one operand has
            network.merge([n])
    while len(network.factors) > 2:
        network.merge(min(itertools.combinations(range(len(network.factors)), 2), key=network.cost))
    return contract(network.factors, output, sizes, dtype, "T_einsum")
