"""Thread axes: the GPU indices that loops are bound to."""

from typing import Any

from te import operators
from te.errors import DefinitionError
from te.ir import make
from te.ir.expr import IterVar, Range
from te.ir.stmt import LoopKind
from te.targets import gpus


def _kind(tag: object) -> LoopKind | None:
    if tag in gpus.GRID_TAGS + gpus.BLOCK_TAGS:
        return LoopKind(tag)
    virtual = isinstance(tag, str) and (tag.startswith("vthread") or tag == "cthread")
    return LoopKind.VIRTUAL if virtual else None


def kind_of(axis: object) -> LoopKind | None:
    """The kind of a loop that is bound to `axis`, if that is a thread axis."""
    if isinstance(axis, IterVar) and axis.iter_type == IterVar.ThreadIndex:
        return _kind(axis.thread_tag)
    return None


def thread_axis(dom: Any = None, tag: str = "", name: str = "") -> IterVar:
    """A GPU index for `Stage.bind`, as in `thread_axis("threadIdx.x")`.

    The tags are `blockIdx.x`, `.y` and `.z`, the same of `threadIdx`, and `vthread`. Axes with one
    hardware tag are the same index. A range `dom` may come first, but the loops that are bound
    decide the extent.
    """
    if isinstance(dom, str):
        dom, tag = None, dom
    if not isinstance(tag, str) or _kind(tag) is None:
        tags = ", ".join(gpus.GRID_TAGS + gpus.BLOCK_TAGS)
        raise DefinitionError(f"{tag!r} is no thread tag. Use one of {tags} or vthread.")
    if dom is not None and not isinstance(dom, Range):
        if not isinstance(dom, tuple | list) or len(dom) != 2:
            raise DefinitionError(f"thread_axis {tag} needs a range (begin, end), got {dom!r}.")
        begin, end = (operators.as_index(bound, f"A bound of {tag}") for bound in dom)
        dom = Range(begin, make.sub(end, begin))
    return IterVar(str(name or tag), dom, IterVar.ThreadIndex, tag)
