"""Deals the tiles of a kernel out to its threads.

`spreads.py` gives each fragment a layout, from the products that it takes part in. `loops.py` then
turns each spread loop into one over a thread's own registers, with `operands.py` and `products.py`
for the tensor cores. Shared stages that the schedule left alone are filled by all the threads
(`fills.py`), or on Hopper by a warp of their own (`producer.py`).
"""

from dataclasses import replace

from te.arith.facts import Facts
from te.codegen.cuda.calls import call
from te.codegen.cuda.tiles.fills import share_fills
from te.codegen.cuda.tiles.loops import Dealer
from te.codegen.cuda.tiles.masks import separate_full_tiles
from te.codegen.cuda.tiles.producer import add_producer_warp
from te.codegen.cuda.tiles.spreads import Spreads
from te.dtypes import INDEX
from te.ir import make
from te.ir import stmt as ir
from te.ir.rebind import free_variables

_MOST_GROUPS = 8  # of a block


def deal_tiles(
    kernel: ir.Produce, facts: Facts, is_hopper: bool
) -> tuple[ir.Produce, list[ir.Buffer]]:
    """Also returns the global buffers that the kernel then needs."""
    if not any(buffer.scope == ir.FRAGMENT for buffer in ir.used_buffers(kernel.body)):
        return kernel, []
    spreads = Spreads(kernel)
    dealer = Dealer(spreads, is_hopper)
    kernel = replace(kernel, body=dealer.run(separate_full_tiles(kernel.body, facts), facts))
    group = dealer.registers.group
    specialized = add_producer_warp(kernel, spreads.threads, group, facts) if is_hopper else None
    kernel, maps = specialized or (
        replace(kernel, body=share_fills(kernel.body, spreads.threads)),
        [],
    )
    if group in free_variables(kernel.body):
        number = make.floormod(make.cast(call("te_warp_group"), INDEX), _MOST_GROUPS)
        kernel = replace(kernel, body=(ir.Let(group, number), *kernel.body))
    return kernel, maps
