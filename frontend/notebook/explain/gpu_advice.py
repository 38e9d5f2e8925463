"""The next step for a schedule on a GPU. Each is tried on a copy, and kept if it saves traffic."""

import contextlib
import itertools
from collections.abc import Iterator

import te
from te import dtypes
from te.frontend.notebook.explain.sites import evaluate, extent_of
from te.frontend.notebook.explain.subject import Subject
from te.frontend.notebook.explain.suggestions import Suggestion, Vocabulary
from te.frontend.notebook.explain.traffic import Access, Traffic, cost_of, kernels_of, traffic_of
from te.ir import stmt as ir
from te.ir.layouts import CHUNK_BYTES
from te.targets import gpus

_MOST_TRIALS = 6
_WORTHWHILE = 0.9  # of the traffic before


def advise(subject: Subject, words: Vocabulary, traffic: list[Traffic]) -> Suggestion | None:
    for step in itertools.islice(_candidates(subject, words, traffic), _MOST_TRIALS):
        with contextlib.suppress(te.Error):
            after = Subject(words.tried(step), subject.target)
            if cost_of(traffic_of(after, kernels_of(after))) < _WORTHWHILE * cost_of(traffic):
                return step
    return None


def remedies(subject: Subject, traffic: list[Traffic]) -> list[str]:
    """The primitive against each wasteful access. Unlike a step, it has not been tried."""
    found = (_remedy(subject, x.access) for x in traffic if x.is_wasteful)
    return list(dict.fromkeys(filter(None, found)))


def _remedy(subject: Subject, access: Access) -> str | None:
    name = access.buffer.name
    if not access.is_shared:
        loop = _contiguous_loop(subject, access)
        return loop and (
            f"In {access.stage}, {name} is contiguous along {loop}. Bind that loop, or its inner "
            f"part, to threadIdx.x, or pass {name} through shared memory."
        )
    if not any(stage.name == name and len(stage.storage_axes) > 1 for stage in subject.stores):
        return None
    if access.width == CHUNK_BYTES:
        return f"Try swizzle on {name}, or pad its rows by 16 bytes with storage_align."
    return f"Try padding the rows of {name} by {max(access.width, 4)} bytes with storage_align."


def _contiguous_loop(subject: Subject, access: Access) -> str | None:
    """A loop of the stage that steps through consecutive elements, and that one thread runs."""
    settled = ir.LoopKind.THREAD_X, ir.LoopKind.VECTORIZED
    for site in (x for x in subject.sites if x.stage and x.stage.name == access.stage):
        if any(loop.kind is ir.LoopKind.SPREAD for loop in site.loops):
            continue  # the tensor cores decide which thread has an element
        firsts = {loop.var: 0 for loop in site.loops} | subject.sizes
        for element, writes in site.accesses:
            if (element.buffer.name, writes) != (access.buffer.name, access.writes):
                continue
            offset = element.buffer.offset(element.args)
            for loop in site.loops[::-1]:
                start, then = (evaluate(offset, firsts | {loop.var: n}) for n in (0, 1))
                is_free = loop.kind not in settled and extent_of(loop, site, subject.sizes) > 1
                if is_free and start is not None and abs(then - start) == 1:
                    return loop.var.name
    return None


def _candidates(
    subject: Subject, words: Vocabulary, traffic: list[Traffic]
) -> Iterator[Suggestion]:
    wasteful = [x.access for x in traffic if x.is_wasteful]
    widths = {x.buffer.name: x.width for x in wasteful[::-1] if x.is_shared}
    for stage in subject.busiest:
        if stage.name in widths and len(stage.storage_axes) > 1:
            yield from _against_conflicts(stage, widths[stage.name], words)
    for stage, site in list(subject.busiest.items())[:2]:
        if site.role.mapping == "free" and isinstance(stage.op, te.ComputeOp) and stage.op.axis:
            yield from _threads(stage, words, any(x.stage == stage.name for x in wasteful))
    outputs = ", ".join(
        words.tensor(x) for op in subject.schedule.outputs for x in op.output_tensors
    )
    yield Suggestion(
        "The automatic schedule moves less through memory. Its as_python() shows how.",
        f'{words.name} = te.auto_schedule([{outputs}], "{subject.target}")',
    )


def _against_conflicts(stage: te.Stage, width: int, words: Vocabulary) -> Iterator[Suggestion]:
    if stage.scope not in (*ir.SHARED, "global"):
        return
    receiver = words.stage(stage)
    if width == CHUNK_BYTES:
        reason = f"Swizzle {stage.name}, so that a column lies in different banks."
        yield Suggestion(reason, f"{receiver}.swizzle()")
    if stage.layout:
        return
    word = max(4 // dtypes.itemsize(stage.op.output(0).dtype), 1)
    for padding in word, 4 * word:  # the second keeps rows aligned for wide accesses
        yield Suggestion(
            f"Pad the rows of {stage.name}, so that a column lies in different banks.",
            f"{receiver}.storage_align({receiver}.op.axis[-2], {2 * padding}, {padding})",
        )


def _threads(stage: te.Stage, words: Vocabulary, is_wasteful: bool) -> Iterator[Suggestion]:
    """For a stage that is not scheduled yet."""
    assert isinstance(stage.op, te.ComputeOp)
    if is_wasteful and stage.op.reduce_axis:
        draft = words.draft(stage)
        rows = ", ".join(draft.loops[axis] for axis in stage.op.axis)
        _, lane = draft.split(draft.loops[stage.op.reduce_axis[-1]], gpus.WARP_SIZE)
        block = f"{draft.receiver}.fuse({rows})" if len(stage.op.axis) > 1 else rows
        draft.call("bind", block, 'te.thread_axis("blockIdx.x")')
        draft.call("bind", lane, 'te.thread_axis("threadIdx.x")')
        yield draft.step(
            f"Give each element of {stage.name} a warp, which reads its terms together."
        )
    if len(stage.op.axis) == 2 and len(stage.op.reduce_axis) <= 1 and stage.op.input_tensors:
        yield _shared_tiles(stage, words)


def _shared_tiles(stage: te.Stage, words: Vocabulary) -> Suggestion:
    draft, side = words.draft(stage), 16
    row, column, *terms = draft.loops.values()
    (block_y, thread_y), (block_x, thread_x) = draft.split(row, side), draft.split(column, side)
    draft.call("reorder", block_y, block_x, thread_y, thread_x)
    tags = "blockIdx.y", "blockIdx.x", "threadIdx.y", "threadIdx.x"
    for loop, tag in zip((block_y, block_x, thread_y, thread_x), tags, strict=True):
        draft.call("bind", loop, f'te.thread_axis("{tag}")')
    place = draft.split(terms[0], side)[0] if terms else block_x
    reader, operands = draft.pinned(), [x for x in stage.op.input_tensors if x.ndim == 2]
    operand, tile = draft.fresh("operand"), draft.fresh("tile")
    draft.lines += [
        f"for {operand} in [{', '.join(map(words.tensor, operands))}]:",
        f'    {tile} = {words.name}[{words.name}.cache_read({operand}, "shared", [{reader}.op])]',
        f"    {tile}.compute_at({reader}, {place})",
        f'    {tile}.bind({tile}.op.axis[0], te.thread_axis("threadIdx.y"))',
        f'    {tile}.bind({tile}.op.axis[1], te.thread_axis("threadIdx.x"))',
    ]
    return draft.step(f"Read the operands of {stage.name} through tiles in shared memory.")
