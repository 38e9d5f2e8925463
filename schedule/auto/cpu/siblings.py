"""Runs independent groups that read one large tensor in one loop of tasks, so it is read once.

The gradients of a norm's data and of its parameters are such a pair. Their blocks are chosen
again, so that the tasks of both take the same box of that tensor.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from te import dtypes
from te.schedule.auto.cpu.costs import Extents, Group
from te.schedule.auto.cpu.groups import Search
from te.schedule.auto.pipeline import StageInfo
from te.tensor import ScanOp, Tensor, topological


class Pair(NamedTuple):
    host: Group
    guest: Group
    cycles: float


def pair_siblings(groups: Sequence[Group], search: Search) -> tuple[list[Group], list[Pair]]:
    """The groups, some with other blocks, and the pairs among them."""
    found = {group.members[0]: group for group in groups}
    pairs: list[Pair] = []
    inputs = {root: _far_inputs(group, search) for root, group in found.items()}
    # Each stage is in one pair at most, and none follows a pair, so no two pairs need each other.
    free = [root for root in reversed(found) if inputs[root]]
    for host, guest in itertools.combinations(list(free), 2):
        shared = [tensor for tensor in inputs[host] if tensor in inputs[guest]]
        if not shared or host not in free or guest not in free:
            continue
        if _needs(guest, [host], search) or _needs(host, [guest], search):
            continue
        pair = min(
            _pairs(found[host], found[guest], shared, search), key=lambda x: x.cycles, default=None
        )
        apart = found[host].cycles + found[guest].cycles
        if pair is not None and guest.decide.whether("share_tasks", pair.cycles < apart):
            found[host], found[guest] = pair.host, pair.guest
            pairs.append(pair)
            both = [host, guest]
            free = [x for x in free if x not in both and not _needs(x, both, search)]
    return list(found.values()), pairs


def _far_inputs(group: Group, search: Search) -> list[Tensor]:
    """What the group reads from outside that does not stay in a core's cache."""
    root, pipeline = group.members[0], search.plans.pipeline
    if root.in_scan or root.is_constant or root.scattered or not search.can_lead(root):
        return []
    firsts = (x for scan in pipeline.scans if isinstance(scan.op, ScanOp) for x in scan.op.init)
    if any(pipeline.schedule[x] is root.stage for x in firsts):  # it writes the scan's storage
        return []
    reads = (x for info in group.members for x in info.reads)
    return [
        tensor
        for tensor in {x.tensor: None for x in reads if pipeline.producer(x) not in group.members}
        if _bytes(tensor, pipeline.shape_of(tensor)) > search.machine.caches[1]
    ]


def _bytes(tensor: Tensor, box: Sequence[int]) -> int:
    return math.prod(box) * dtypes.itemsize(tensor.dtype)


def _needs(info: StageInfo, others: Sequence[StageInfo], search: Search) -> bool:
    schedule = search.plans.pipeline.schedule
    before = topological([info.stage], lambda x: [schedule[t] for t in x.op.input_tensors])
    return not {other.stage for other in others}.isdisjoint(before)


def _pairs(host: Group, guest: Group, shared: Sequence[Tensor], search: Search) -> Iterator[Pair]:
    machine, (hosts, guests) = search.machine, (_cuts(x, shared, search) for x in (host, guest))
    for boxes in (boxes for boxes in hosts if boxes in guests):
        first = search.cost(host.members, hosts[boxes])
        second = search.cost(guest.members, guests[boxes], first.parallel)
        held = sum(_bytes(tensor, box) for tensor, box in zip(shared, boxes, strict=True))
        if first.tasks == second.tasks > 1:
            far = sum(
                search.costs.traffic(tensor, list(box), second.tasks, second.held_bytes)
                for tensor, box in zip(shared, boxes, strict=True)
            )
            # The host's output passes through the cache as well.
            near = held * machine.byte_cost(held + _bytes(host.members[0].tensor, first.block))
            rounds = second.tasks / (machine.threads if first.parallel else 1)
            yield Pair(first, second, first.cycles + second.cycles - max(far - near, 0) * rounds)


def _cuts(
    group: Group, shared: Sequence[Tensor], search: Search
) -> dict[tuple[Extents, ...], Extents]:
    """Blocks that are contiguous in the root, by the boxes that they read of the shared tensors."""
    root, found = group.members[0], dict[tuple[Extents, ...], Extents]()
    whole = [root.extents[axis] for axis in root.axes]
    for n, extent in enumerate(whole):
        for size in (1 << bits for bits in range((extent - 1).bit_length())):
            block = (*[1] * n, size, *whole[n + 1 :])
            needed = search.costs.task(group.members, {root: block}).needed
            boxes = tuple(tuple(needed[tensor]) for tensor in shared)
            if math.prod(block) > math.prod(found.get(boxes, [0])):
                found[boxes] = block
    return found
