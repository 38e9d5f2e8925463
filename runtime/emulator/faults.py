"""Turns what the library found into an exception that uses the user's names."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from te import dtypes
from te.errors import BoundsError, DeviceError, Error
from te.runtime.emulator.library import Fault, Party
from te.runtime.gpu import functions as program
from te.targets.gpus import WARP_SIZE

_VERBS = {
    b"read": "reads",
    b"write": "writes",
    b"atomic": "atomically updates",
    b"access": "accesses",
}
_WARP_WIDE = (b"WMMA", b"ldmatrix", b"wgmma")
# An access that misses an array by more than this may have been meant for any other.
_NEAR_BYTES = 16 << 20


class Buffer(NamedTuple):
    """A named part of one piece of memory."""

    name: str
    dtype: str
    offset: int
    bytes: int


class Scene(NamedTuple):
    """A launch, with the names for what a fault gives by number."""

    source: str
    function: program.Function
    grid: Sequence[int]
    block: Sequence[int]
    arrays: Sequence[Sequence[Buffer]]
    dynamic: Sequence[Buffer]
    declarations: Sequence[str]


def explain(fault: Fault, scene: Scene) -> Error:
    kind = fault.kind.decode()
    error = BoundsError if kind in ("out_of_range", "bad_index", "local_overrun") else DeviceError
    message = f"In {scene.function.stage}, {_describe(kind, fault, scene)}"
    lines = scene.source.split("\n")
    for line in sorted({fault.first.line, fault.second.line} - {0}):
        message += f"\n  line {line}: {lines[line - 1].strip()}" if line <= len(lines) else ""
    return error(message)


def _describe(kind: str, fault: Fault, scene: Scene) -> str:
    first, second = fault.first, fault.second
    who = _who(first, scene)
    call = (first.action or b"").decode()
    does = f"{who} {_VERBS.get(first.action, f'calls {call}')}"
    match kind:
        case "race":
            return _race(fault, scene)
        case "out_of_range":
            return f"{does} {_outside(fault, scene)}."
        case "bad_index":
            name = _subscripted(fault, scene) or "a local array"
            extent = re.search(r"\[(\d+)\]", fault.text.decode())
            size = f", but {name} has {_count(int(extent[1]), 'element')}" if extent else ""
            return f"{does} {name}[{fault.value}]{size}."
        case "local_overrun":
            return f"{does} memory beyond the end of {_local(fault, scene)}."
        case "read_only":
            return f"{does} {_element(fault, scene)}, which the kernel may only read."
        case "unset":
            return (
                f"{does} {_element(fault, scene)} in shared memory, which no thread of the block "
                "has written. A write, or the barrier after it, is missing."
            )
        case "in_flight":
            return (
                f"{does} {_element(fault, scene)} in shared memory while {_who(second, scene)} "
                f"still {_VERBS[second.action]} it. A commit, a wait or the barrier after it is "
                "missing, or the wait leaves too much pending."
            )
        case "being_read":
            return (
                f"{does} {_element(fault, scene)} in shared memory while a wgmma still reads it. "
                "A commit, a wait or the barrier after it is missing, or the wait leaves too much "
                "pending."
            )
        case "register_in_flight":
            return (
                f"{does} a register that a wgmma still uses. A commit or a wait is missing, or the "
                "wait leaves too much pending."
            )
        case "unfenced":
            return (
                f"{does} {_element(fault, scene)} in shared memory, but {_who(second, scene)} "
                "wrote it with no te_fence_proxy between the write and the next barrier."
            )
        case "deadlock":
            return (
                f"there is a deadlock: {who} waits at the mbarrier {_element(fault, scene)}, whose "
                f"phase lacks {_count(fault.value, 'arrival')} and {_count(fault.bytes, 'byte')}, "
                "and no thread can go on."
            )
        case "rule":
            return f"{does} wrongly. {fault.text.decode()}"
        case "wrong_memory":
            return f"{does} on {_element(fault, scene)}, but needs {fault.text.decode()} memory."
        case "misaligned":
            return (
                f"{does} {_element(fault, scene)} by a misaligned access: the address must be a "
                f"multiple of {fault.value} bytes."
            )
        case "misaligned_operand":
            return (
                f"{does} at {_element(fault, scene)}, which is misaligned: the address must be a "
                f"multiple of {fault.value} bytes."
            )
        case "bad_leading_dimension":
            return (
                f"{does} at {_element(fault, scene)} with a leading dimension of {fault.value}, "
                f"which is misaligned: it must be a multiple of {16 // fault.element_bytes} "
                "elements (16 bytes)."
            )
        case "local_matrix":
            return f"{does} on a local array. The matrix must be in global or shared memory."
        case "different_arguments":
            return (
                f"{who} and {_who(second, scene)} call {call} with different "
                f"{fault.text.decode()}. All lanes of a warp must give the same arguments."
            )
        case "divergence":
            return _divergence(first, second, scene)
        case "not_in_mask":
            lane = first.thread % WARP_SIZE
            return f"{does} with mask {first.mask:#010x}, which leaves out its own lane, {lane}."
        case "absent_lanes":
            needs = f" with mask {first.mask:#010x}" if _has_mask(first) else ", which takes 32"
            return f"{does}{needs}, but its warp has only {_count(fault.value, 'lane')}."
        case "bad_width":
            return f"{does} with width {fault.value}, which is not a power of two up to 32."
        case "division":
            return f"{who} divides an integer by zero."
        case "too_long":
            return "the launch is too long to check. TE_CUDA_EMULATE=fast drops the checks."
    assert kind == "out_of_memory", kind
    return "the CUDA emulator ran out of memory. TE_CUDA_EMULATE=fast needs less."


def _race(fault: Fault, scene: Scene) -> str:
    earlier, later = fault.second, fault.first
    space = "global" if fault.memory == b"global" else "shared"
    what = "a different value to it" if earlier.action == later.action == b"write" else "it"
    why = "with no barrier between them"
    if earlier.block != later.block:
        why = "and nothing orders two blocks"
    return (
        f"there is a data race on {_element(fault, scene)} in {space} memory: "
        f"{_who(earlier, scene)} {_VERBS[earlier.action]} it and "
        f"{_who(later, scene)} {_VERBS[later.action]} {what}, {why}."
    )


def _divergence(waiting: Party, missing: Party, scene: Scene) -> str:
    def waits(party: Party) -> str:
        mask = f" with mask {party.mask:#010x}" if _has_mask(party) else ""
        return f"waits at {party.action.decode()}{mask} on line {party.line}"

    if waiting.action == b"__syncthreads":
        what, rule = "barrier", "All threads of a block must reach the same barrier."
    elif _has_mask(waiting):
        what, rule = "warp", "All lanes in the mask must make the call, with the same mask."
    else:
        what, rule = "warp", "All 32 lanes of a warp must make the same tensor-core call."
    instead = "has exited" if missing.action == b"exit" else waits(missing)
    return (
        f"there is a divergent {what}: {_who(waiting, scene)} {waits(waiting)}, but "
        f"{_who(missing, scene)} {instead}. {rule}"
    )


def _has_mask(party: Party) -> bool:
    return bool(party.action.startswith(b"__") and party.action != b"__syncthreads")


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _coordinates(number: int, extents: Sequence[int]) -> str:
    x, y, z = extents
    if y == z == 1:
        return str(number)
    return str((number % x, number // x % y, number // (x * y))[: 2 if z == 1 else 3])


def _who(party: Party, scene: Scene) -> str:
    block = f"of block {_coordinates(party.block, scene.grid)}"
    by = f" (by {party.by.decode()})" if party.by else ""
    if party.thread >= math.prod(scene.block):  # the agent of an mbarrier
        return f"a tile load {block}"
    if party.by in _WARP_WIDE:
        return f"warp {party.thread // WARP_SIZE} {block}{by}"
    return f"thread {_coordinates(party.thread, scene.block)} {block}{by}"


def _buffers(fault: Fault, scene: Scene) -> Sequence[Buffer]:
    """The named parts of the memory that the fault is in."""
    if fault.memory == b"global":
        return scene.arrays[int(fault.number)]
    if fault.memory == b"dynamic":
        return scene.dynamic or [Buffer("dynamic shared bytes", "uint8", 0, fault.memory_bytes)]
    # Only the size of the elements matters.
    dtype = f"uint{8 * fault.element_bytes}" if fault.element_bytes in (2, 4, 8) else "uint8"
    name = _users_name(scene.declarations[fault.number], scene)
    return [Buffer(name, dtype, 0, fault.memory_bytes)]


def _users_name(symbol: str, scene: Scene) -> str:
    return next((b.name for b in scene.function.shared if b.symbol == symbol), symbol)


def _distance(buffer: Buffer, offset: int) -> int:
    return max(buffer.offset - offset, offset - (buffer.offset + buffer.bytes) + 1, 0)


def _nearest(fault: Fault, scene: Scene) -> list[Buffer]:
    """The buffers that hold the fault's address, or else those that it misses by least."""
    buffers = _buffers(fault, scene)
    least = min(_distance(buffer, fault.offset) for buffer in buffers)
    return [buffer for buffer in buffers if _distance(buffer, fault.offset) == least]


def _index(buffer: Buffer, offset: int) -> int:
    return (offset - buffer.offset) // dtypes.itemsize(buffer.dtype)


def _element(fault: Fault, scene: Scene) -> str:
    if not fault.memory:
        return _local(fault, scene)
    return " or ".join(f"{b.name}[{_index(b, fault.offset)}]" for b in _nearest(fault, scene))


def _outside(fault: Fault, scene: Scene) -> str:
    far = "memory far outside every array"
    if not fault.memory:
        return far
    buffer = _nearest(fault, scene)[0]
    if _distance(buffer, fault.offset) > max(_NEAR_BYTES, buffer.bytes):
        return far
    first, last = _index(buffer, fault.offset), _index(buffer, fault.offset + fault.bytes - 1)
    indices = f"{first}" if first == last else f"{first}:{last + 1}"
    size = f"{buffer.name} has {_count(_index(buffer, buffer.offset + buffer.bytes), 'element')}"
    if buffer.offset + buffer.bytes > fault.memory_bytes:
        size = f"the launch has {_count(fault.memory_bytes, 'byte')} of dynamic shared memory"
    return f"{buffer.name}[{indices}], but {size}"


def _subscripts(text: str) -> Iterator[tuple[str, int, int]]:
    """The name, start and end of each `name[...]` in a line, by where it ends."""
    opened = []
    for token in re.finditer(r"([\w.]*)\[|\]", text):
        if token[0] != "]":
            opened.append(token)
        elif opened:
            start = opened.pop()
            yield start[1], start.start(), token.end()


def _line(fault: Fault, scene: Scene) -> str:
    return "".join(scene.source.split("\n")[fault.first.line - 1 : fault.first.line])


def _subscripted(fault: Fault, scene: Scene) -> str:
    """The array that the source indexes at the fault's column, if any."""
    subscripts = _subscripts(_line(fault, scene))
    names = (name for name, start, end in subscripts if start < fault.column <= end)
    return _users_name(next(names, ""), scene)


def _local(fault: Fault, scene: Scene) -> str:
    """Names the local array on the fault's line, if there is just one."""
    declared = set(re.findall(r"^[ \t]*\w[^;=\n*]*[\w>] (\w+)\[\d+\]", scene.source, re.M))
    used = set(re.findall(r"\w+", _line(fault, scene)))
    names = declared & used - set(scene.declarations)
    return f"the local array {names.pop()}" if len(names) == 1 else "a local array"
