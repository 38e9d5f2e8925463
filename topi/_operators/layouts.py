"""Changes between layouts such as "NCHW" and "NCHW16c"."""

import re
from typing import Any

import te
from topi import _checks, tag
from topi._checks import Scalar
from topi._indices import compute


def _parsed(argument: str, layout: object) -> dict[str, int | None]:
    """Each axis by its letter, with its size if it is a block."""
    if isinstance(layout, str) and re.fullmatch(r"([A-Z]|[1-9]\d*[a-z])*", layout):
        found = re.findall(r"(\d*)(\D)", layout)
        axes = {letter: int(size) if size else None for size, letter in found}
        if len(axes) == len(found) and all(letter.upper() in axes for letter in axes):
            return axes
    problem = "must name each axis with a capital, and a block of it as in 'NCHW16c'"
    raise _checks.error("layout_transform", f"{argument} {problem}, got {layout!r}")


@te.tag_scope(tag.INJECTIVE)
def layout_transform(
    array: te.Tensor, src_layout: str, dst_layout: str, schedule_rule: Any = "None"
) -> te.Tensor:
    """`array` in another layout. In "NCHW16c", channel k is at C = k // 16 and c = k % 16.

    Zeros fill a last block. `schedule_rule` is not used, since the accesses show what is needed.
    """
    name = "layout_transform"
    source, target = _parsed("src_layout", src_layout), _parsed("dst_layout", dst_layout)
    if set(map(str.upper, source)) != set(map(str.upper, target)):
        raise _checks.error(name, f"{src_layout!r} and {dst_layout!r} have different axes")
    array = _checks.shaped(name, f"array in layout {src_layout}", array, list(source.values()))
    sizes = dict(zip(source, _checks.shape_of(array), strict=True))
    old, new = ({x.upper(): n for x, n in axes.items() if n} for axes in (source, target))
    lengths = {x: sizes[x] * old.get(x, 1) for x in source if x.isupper()}

    def element(*at: Scalar) -> Scalar:
        given, inside = dict(zip(target, at, strict=True)), []
        read: dict[str, Scalar] = {}
        for x, length in lengths.items():
            index = given[x] * new[x] + given[x.lower()] if x in new else given[x]
            read |= {x: index // old[x], x.lower(): index % old[x]} if x in old else {x: index}
            if x in new and _checks.fixed(length % new[x]) != 0:
                inside.append(index < length)
        value = array(*(read[x] for x in source))
        return (
            te.if_then_else(te.all(*inside), value, te.const(0, array.dtype)) if inside else value
        )

    shape = [size or te.tir.ceildiv(lengths[x], new.get(x, 1)) for x, size in target.items()]
    return compute(shape, element, "T_layout_trans")
