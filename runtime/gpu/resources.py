"""What each function of a kernel takes of a multiprocessor, from the report of ptxas."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from te.errors import DeviceError
from te.runtime.gpu.functions import Function


@dataclass(frozen=True, repr=False)
class Resources:
    name: str
    registers: int  # of a thread
    shared_bytes: int  # of a block: static, and dynamic unless that depends on the arguments
    spill_bytes: int  # of stores that move a thread's registers to memory
    stack_bytes: int  # of a thread: spilled values, and local arrays that are not in registers

    def __repr__(self) -> str:
        return (
            f"<{self.name}: {self.registers} registers, {self.shared_bytes} shared bytes, "
            f"{self.spill_bytes} spill bytes, {self.stack_bytes} stack bytes>"
        )


def read(functions: Sequence[Function], report: str) -> tuple[Resources, ...]:
    _, *parts = re.split(r"Compiling entry function '([^']*)'", report)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    dynamic = {function.symbol: function.dynamic_shared_bytes for function in functions}
    if missing := dynamic.keys() - sections.keys():
        raise DeviceError(f"ptxas reports nothing about {', '.join(sorted(missing))}:\n{report}")
    return tuple(
        Resources(
            symbol,
            registers=_number(sections[symbol], "registers"),
            shared_bytes=_number(sections[symbol], "bytes smem") + dynamic_bytes,
            spill_bytes=_number(sections[symbol], "bytes spill stores"),
            stack_bytes=_number(sections[symbol], "bytes stack frame"),
        )
        for symbol, dynamic_bytes in dynamic.items()
    )


def _number(section: str, unit: str) -> int:
    match = re.search(rf"(\d+) {unit}", section)
    return int(match[1]) if match else 0
