"""The roofline plot: speed against arithmetic per byte, under this machine's ceilings."""

import math
from collections.abc import Mapping

from te.frontend.notebook import markup
from te.frontend.notebook.compare.ceilings import Ceilings
from te.frontend.notebook.units import one_line, rounded
from te.runtime.timing import Timing

_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 520, 34, 302
_WIDTH, _HEIGHT, _LINE = 720, 344, 16
_COLOURS = markup.BLUE, markup.ORANGE, markup.GREEN, markup.PURPLE, markup.RED
_FAINT = "opacity:.75;font-size:11px"
_LETTER = 6.7  # the width of a monospaced letter of that size


class _Axis:
    """A logarithmic scale over whole powers of ten."""

    def __init__(self, values: list[float], start: float, end: float) -> None:
        self.low = math.floor(math.log10(min(values) / 1.3))
        self.high = math.ceil(math.log10(max(values) * 1.3))
        self.start, self.end = start, end
        self.ticks = [10.0**power for power in range(self.low, self.high + 1)]

    def __call__(self, value: float) -> float:
        part = (math.log10(value) - self.low) / (self.high - self.low)
        return self.start + part * (self.end - self.start)


def draw_roofline(timings: Mapping[str, Timing], ceilings: Ceilings) -> str:
    points = {name: (each.flops / each.bytes, each.gflops) for name, each in timings.items()}
    peak = ceilings.gflops
    roofs = {"memory": ceilings.memory_gb_per_s}
    if ceilings.cached_gb_per_s:
        roofs["cache"] = ceilings.cached_gb_per_s
    ridges = [peak / rate for rate in roofs.values()]
    x = _Axis([*(p[0] for p in points.values()), min(ridges) / 5, max(ridges) * 5], _LEFT, _RIGHT)
    speeds = [peak, x.ticks[0] * roofs["memory"] * 1.3, *(p[1] for p in points.values())]
    y = _Axis(speeds, _BOTTOM, _TOP)
    shapes = _grid(x, y)
    # The key stands above the plot, where no point or leader can cover it.
    left = _LEFT + 12.0
    for name, rate in roofs.items():
        start, ridge = (_LEFT, y(x.ticks[0] * rate)), (x(peak / rate), y(peak))
        style = "stroke-width:1.5" + ";stroke-dasharray:5 4" * (name == "cache")
        text = f"{name} {rounded(rate)} GB/s"
        if name == "memory":
            text = f"{ceilings.dtype} peak {rounded(peak)} GFLOP/s, {text}"
        shapes += [
            markup.line([start, ridge, (_RIGHT, y(peak))], style),
            markup.line([(left, 12), (left + 23, 12)], style),
            markup.label(left + 29, 16, text, _FAINT),
        ]
        left += 50 + _LETTER * len(text)
    # The points mostly share one intensity, so the names stand in a column, in their order.
    level = 0.0
    for number, name in enumerate(sorted(points, key=lambda name: -points[name][1])):
        left, top = x(points[name][0]), y(points[name][1])
        colour, level = _COLOURS[number % len(_COLOURS)], max(top, level + _LINE)
        leader = [(left, top), (_RIGHT, top), (_RIGHT + 14, level)]
        shapes += [
            markup.line(leader, f"stroke:{colour};opacity:.55;stroke-dasharray:2 3"),
            f'<circle cx="{left:.1f}" cy="{top:.1f}" r="4.5" fill="{colour}"/>',
            markup.label(_RIGHT + 18, level + 4, one_line(name, 24), markup.tinted(colour, "fill")),
        ]
    return markup.picture(_WIDTH, max(_HEIGHT, level + _LINE), "Roofline plot", shapes)


def _grid(x: _Axis, y: _Axis) -> list[str]:
    shapes = []
    for tick in x.ticks:
        shapes.append(markup.line([(x(tick), _TOP), (x(tick), _BOTTOM)], "opacity:.15"))
        shapes.append(markup.label(x(tick), _BOTTOM + 15, f"{tick:g}", _FAINT, "middle"))
    for tick in y.ticks:
        shapes.append(markup.line([(_LEFT, y(tick)), (_RIGHT, y(tick))], "opacity:.15"))
        shapes.append(markup.label(_LEFT - 6, y(tick) + 4, f"{tick:g}", _FAINT, "end"))
    across = "FLOPs per byte of the arguments"
    shapes.append(markup.label((_LEFT + _RIGHT) / 2, _BOTTOM + 34, across, "", "middle"))
    return [*shapes, markup.label(2, 16, "GFLOP/s")]
