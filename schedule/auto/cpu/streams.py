"""Prefetches for tasks of several stages.

Such a task waits for its input in its first stage, and for its output in its last, while memory
is idle in between. So the stage with the most arithmetic fetches the next task's input.
"""

import math
from typing import NamedTuple

from te import dtypes
from te.schedule.auto.cpu.costs import Group
from te.schedule.auto.cpu.machine import Machine
from te.schedule.auto.cpu.maps import Map
from te.schedule.auto.cpu.plans import Plans
from te.schedule.auto.cpu.strides import stride
from te.schedule.auto.pipeline import StageInfo
from te.tensor import Tensor

# A store does not stall on a cache miss, so an output needs a shorter prefetch distance.
_OUTPUT_LEAD = 1024


class Stream(NamedTuple):
    tensor: Tensor
    lead: int  # in elements


def find_streams(group: Group, plans: Plans, machine: Machine) -> dict[StageInfo, list[Stream]]:
    def is_far(tensor: Tensor) -> bool:
        is_exact = all(hasattr(extent, "value") for extent in tensor.shape)
        size = math.prod(plans.pipeline.shape_of(tensor)) * dtypes.itemsize(tensor.dtype)
        return size > 4 * machine.caches[1] or (not is_exact and tensor.ndim > 1)

    root, found = group.members[0], dict[StageInfo, list[Stream]]()
    maps = {
        x: plan
        for x in group.members
        if isinstance(plan := plans[x], Map) and plan.run and plan.across is None
    }
    if len(group.members) == 1:
        return found
    taken: set[Tensor] = set()
    for info in sorted(maps, key=lambda info: -maps[info].cost):
        tensors = [read.tensor for read in info.reads]
        for read in info.reads:
            is_input = (
                plans.pipeline.producer(read) not in group.members and read.tensor not in taken
            )
            along = stride(read, info.axes[maps[info].run[-1]], {}) == 1 and not read.guarded
            along = along and not any(x.expr().reads_memory for x in read.indices)
            lead = math.prod(group.regions[info])
            is_near = lead * info.itemsize <= machine.caches[1] // 4
            if (
                is_input
                and along
                and is_near
                and tensors.count(read.tensor) == 1
                and is_far(read.tensor)
            ):
                taken.add(read.tensor)
                found.setdefault(info, []).append(Stream(read.tensor, lead))
    if root in maps and is_far(root.tensor):
        found.setdefault(root, []).append(Stream(root.tensor, _OUTPUT_LEAD))
    return found
