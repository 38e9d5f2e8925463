"""Gives one kernel to many convolutions that differ only in the number of channels that they read.

A DenseNet has up to a hundred such layers, which would each be compiled. The number is only the
length of the outermost loop of their sums, so little speed depends on it. Their weights are in the
order of those loops already, and become arguments.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

from te.graph import operators as ops
from te.graph.ir import Kind, Value
from te.graph.kernels import FusedGroup
from te.graph.passes.pack_weights import weights_in_kernel

_FEWEST_SAVED = 8  # compiles


def share_kernels(groups: Sequence[FusedGroup]) -> list[FusedGroup]:
    families = defaultdict[Hashable, dict[FusedGroup, FusedGroup]](dict)
    for group in groups:
        if deep := _with_input_channels(group):
            numbers = frozenset(weights_in_kernel(group.nodes, packs=False))
            shared = replace(group, weights=numbers, with_open_channels=deep)
            families[shared.structure][group] = shared
    found: dict[FusedGroup, FusedGroup] = {}
    for family in families.values():
        if len({group.structure for group in family}) > _FEWEST_SAVED:
            found |= family
    return [found.get(group, group) for group in groups]


def _with_input_channels(group: FusedGroup) -> tuple[Value, ...]:
    """The values whose axis 1 is the blocks that a convolution sums, if nothing else needs that."""
    others = [x for x in group.nodes if x.operator.kind is not Kind.ELEMENTWISE]
    if [x.operator for x in others] != [ops.blocked_conv] or others[0].attributes["groups"] > 1:
        return ()
    before, after = dict.fromkeys(others[0].inputs), set[Value]()
    for node in (x for x in reversed(group.nodes) if x is not others[0]):
        if node.output in before:
            before |= dict.fromkeys(x for x in node.inputs if x.ndim == 5 and x.shape[1] != 1)
        else:
            after.update(node.inputs)
    return tuple(before) if after.isdisjoint(before) else ()
