"""Finds the main loop in a listing of a GPU's machine code (SASS), as nvdisasm prints it."""

import re
from typing import NamedTuple

PRODUCTS = {"HMMA", "HGMMA", "IMMA"}
_WORK = PRODUCTS | {"LDGSTS", "UTMALDG", "MUFU"}


class Instruction(NamedTuple):
    opcode: str
    target: int | None  # the number of the instruction that it branches to
    falls_through: bool


def parse(listing):
    labels, lines = {}, []
    for label, text in re.findall(r"^(\.L\w+):|/\*\w{4,}\*/\s+(.*?);", listing, re.MULTILINE):
        if label:
            labels[label] = len(lines)
        else:
            lines.append(text)
    code = []
    for text in lines:
        guard, name, operands = re.fullmatch(r"(@\S+\s+)?(\S+)(.*)", text).groups()
        opcode = name.partition(".")[0]
        target = labels[re.search(r"\.L\w+", operands)[0]] if opcode == "BRA" else None
        leaves = opcode in ("BRA", "EXIT") and not guard and "," not in operands
        code.append(Instruction(opcode, target, not leaves))
    return code


def iteration(code, *kinds):
    """The opcodes of one iteration of the shortest loop that holds one of each kind, or [].

    Where the loop branches, this is the shortest way that takes all its products, copies and
    exponentials: that of a tile with no mask, whose data have arrived. Predicated instructions
    all count.
    """
    loops = [(x.target, n) for n, x in enumerate(code) if x.target is not None and x.target <= n]
    ways = [_way(code, *loop) for loop in loops]
    return min(
        (x for x in ways if all(kind.intersection(x) for kind in kinds)), key=len, default=[]
    )


def _way(code, first, last):
    # From each instruction to the loop's end: the work that it does, negated, and its opcodes.
    best = {last: (0, [code[last].opcode])}
    for n in range(last - 1, first - 1, -1):
        opcode, target, falls_through = code[n]
        ways = [best[x] for x in (target, n + 1 if falls_through else None) if x in best]
        if ways:
            work, rest = min(ways, key=lambda way: (way[0], len(way[1])))
            best[n] = work - (opcode in _WORK), [opcode, *rest]
    return best.get(first, (0, []))[1]
