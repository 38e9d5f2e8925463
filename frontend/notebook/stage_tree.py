"""A picture of a schedule: each stage with its loops, under the loop that it is attached to."""

import unicodedata
from collections import Counter

from te.frontend.notebook import markup
from te.frontend.notebook.units import listing, one_line
from te.ir.expr import IterVar
from te.schedule import Schedule, Stage
from te.schedule.relations import inputs_and_outputs
from te.tensor import ComputeOp, ExternOp, Operation, ScanOp

_LETTER = 7.3  # the width of a monospaced letter
_ROW, _BOX, _GAP = 46, 32, 5
_MOST_ROWS = 24
_FAINT = "opacity:.7;font-size:10px"


def computed_stages(schedule: Schedule) -> list[Stage]:
    return [x for x in schedule.stages if isinstance(x.op, ComputeOp | ScanOp | ExternOp)]


def draw_stages(schedule: Schedule) -> str:
    attached: dict[Stage | None, list[Stage]] = {}
    for stage in computed_stages(schedule):
        attached.setdefault(stage.attachment[0] if stage.attachment else None, []).append(stage)
    drawing = _Drawing(_numbers(schedule))
    # Each stage, and the bottom of the loop that it hangs from.
    pending: list[tuple[Stage, tuple[float, float] | None]] = [
        (stage, None) for stage in reversed(attached.get(None, []))
    ]
    while pending and drawing.rows < _MOST_ROWS:
        stage, hook = pending.pop()
        hooks = drawing.add_row(stage, hook)
        children = [(child, _hook(child, stage, hooks)) for child in attached.get(stage, [])]
        # Inner loops first, so that no line crosses a row.
        pending += sorted(children, key=lambda child: -child[1][0])[::-1]
    height = drawing.rows * _ROW
    if rest := len(computed_stages(schedule)) - drawing.rows:
        drawing.shapes.append(markup.label(2, height + 10, f"… and {rest:,} more stages"))
        height += 20
    return markup.picture(drawing.width, height, "The stages and their loops", drawing.shapes)


def _numbers(schedule: Schedule) -> dict[Operation, str]:
    """What follows the name of each stage that has an earlier namesake."""
    seen, numbers = Counter[str](), {}
    for stage in schedule.stages:
        seen[stage.name] += 1
        if seen[stage.name] > 1:
            numbers[stage.op] = numbers[stage.origin_op] = f" #{seen[stage.name]}"
    return numbers


def _hook(
    child: Stage, parent: Stage, hooks: dict[IterVar | None, tuple[float, float]]
) -> tuple[float, float]:
    """An attachment follows its loop through later splits and fuses."""
    assert child.attachment is not None
    axis = child.attachment[1]
    for inputs, outputs in map(inputs_and_outputs, parent.relations):
        axis = outputs[-1] if axis in set(inputs) else axis
    return hooks.get(axis, hooks[None])


def _width(text: str) -> float:
    return _LETTER * sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in text)


def _kind(stage: Stage, loop: IterVar) -> str:
    if stage.intrinsic and stage.intrinsic[0] is loop:
        return "tensorized"
    return (
        stage.loop_kinds[loop].value
        if loop in stage.loop_kinds
        else "reduces"
        if loop.reduces
        else ""
    )


class _Drawing:
    def __init__(self, numbers: dict[Operation, str]) -> None:
        self.numbers = numbers
        self.shapes: list[str] = []
        self.rows = 0
        self.width = 200.0

    def add_row(
        self, stage: Stage, hook: tuple[float, float] | None
    ) -> dict[IterVar | None, tuple[float, float]]:
        x, y = hook[0] + 14 if hook else 1.0, self.rows * _ROW + 4.0
        self.rows += 1
        if hook:
            self.shapes.append(markup.line([hook, (hook[0], y + _BOX / 2), (x, y + _BOX / 2)]))
        place = "output" if stage.is_output else "attached" if hook else "root"
        place = "inlined" if stage.is_inlined else place if stage.scope == "global" else stage.scope
        hooks: dict[IterVar | None, tuple[float, float]] = {None: (x + 10, y + _BOX)}
        name = one_line(stage.name, 24) + self.numbers.get(stage.op, "")
        x = self.box(x, y, name, place, "currentColor", is_stage=True)
        for loop in [] if stage.is_inlined else stage.leaf_iter_vars:
            hooks[loop] = x + 10, y + _BOX
            kind = _kind(stage, loop)
            colour = markup.LOOP_COLOURS.get(kind.partition(".")[0], "gray")
            x = self.box(x, y, loop.name, kind, colour)
        if inputs := [
            one_line(t.name, 20) + self.numbers.get(t.op, "") for t in stage.op.input_tensors
        ]:
            reads = f"reads {listing(inputs, 3)}"
            self.shapes.append(markup.label(x + 4, y + 20, reads, "opacity:.7"))
            x += _width(reads) + 8
        self.width = max(self.width, x)
        return hooks

    def box(
        self, x: float, y: float, name: str, remark: str, colour: str, is_stage: bool = False
    ) -> float:
        """Returns where the next box starts."""
        name = one_line(name, 28)
        width = max(_width(name), _width(remark) * 0.85) + 14
        outline = 'stroke-dasharray="4 3" ' * (remark == "inlined")
        outline += f'stroke-opacity="{0.9 if is_stage else 0.6}"'
        self.shapes.append(
            f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{_BOX}" stroke="{colour}" '
            f'rx="{2 if is_stage else 8}" fill="{colour}" fill-opacity=".1" {outline}/>'
        )
        middle, weight = x + width / 2, "font-weight:bold" * is_stage
        self.shapes.append(markup.label(middle, y + (14 if remark else 20), name, weight, "middle"))
        if remark:
            self.shapes.append(markup.label(middle, y + 27, remark, _FAINT, "middle"))
        return x + width + _GAP
