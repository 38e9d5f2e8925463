"""What a notebook shows for a tensor, a schedule, a loop nest and a kernel."""

import warnings

import te
from te.frontend.notebook import markup
from te.frontend.notebook.stage_tree import computed_stages, draw_stages
from te.frontend.notebook.units import counted, listing
from te.ir import stmt as ir
from te.runtime.kernel import Kernel

# Lowering more stages than this would make the display lag.
_MOST_LOWERED_STAGES = 64
_MOST_PARAMETERS = 16
_LONGEST_OPEN_SOURCE = 60


def render(thing: object, form: str) -> str | None:
    """`thing` as "html" or "latex". None makes the notebook show the plain `repr`."""
    try:
        if form == "latex" and isinstance(thing, te.Tensor):
            from te.frontend.notebook.latex import tensor_latex  # imports sympy

            return tensor_latex(thing)
        if isinstance(thing, te.Schedule):
            return _schedule(thing)
        if isinstance(thing, ir.Function):
            return markup.page(markup.code(repr(thing), "python"))
        return _kernel(thing) if isinstance(thing, Kernel) else None
    except Exception as error:  # looking at a value must not fail the cell
        warnings.warn(f"te cannot draw this {type(thing).__name__}: {error!r}", stacklevel=2)
        return None


def _schedule(schedule: te.Schedule) -> str:
    count = len(computed_stages(schedule))
    title = f"Schedule of {listing([op.name for op in schedule.outputs])}"
    parts = [markup.heading(title, counted(count, "stage")), draw_stages(schedule)]
    if count > _MOST_LOWERED_STAGES:
        return markup.page(*parts, markup.paragraph("print(te.lower(s)) shows all the loops."))
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", te.ScheduleWarning)
            loops = repr(te.lower(schedule))
    except te.Error as error:
        reason = f"This schedule is refused. {type(error).__name__}: {error}"
        return markup.page(*parts, markup.paragraph(reason, markup.RED))
    parts += [markup.paragraph(str(each.message), markup.ORANGE) for each in caught]
    return markup.page(*parts, markup.code(loops, "python"))


def _kernel(kernel: Kernel) -> str:
    parameters = [each for each in kernel.signature.parameters if each.role != "constant"]
    rows = [("Argument", "Role", "dtype", "Shape")]
    for each in parameters[:_MOST_PARAMETERS]:
        sizes = ", ".join(each.shape_text or map(str, each.shape))
        rows.append((each.name, each.role, each.dtype, f"[{sizes}]" * (each.role != "scalar")))
    if len(parameters) > _MOST_PARAMETERS:
        rows.append((f"… and {len(parameters) - _MOST_PARAMETERS:,} more", "", "", ""))
    where, title, language, source = _source(kernel)
    parts = [markup.heading(f"Kernel {kernel.entry_name}", where), markup.table(rows)]
    if source:
        count = source.strip().count("\n") + 1
        summary, listed = f"{title}, {counted(count, 'line')}", markup.code(source, language)
        parts.append(markup.folded(summary, listed, count <= _LONGEST_OPEN_SOURCE))
    return markup.page(*parts)


def _source(kernel: Kernel) -> tuple[str, str, str, str]:
    """Where the kernel runs, and the title, the language and the text of its source."""
    program = kernel.program
    if program is None:
        try:
            return "interpreted", "Loops", "python", kernel.get_source()
        except te.Error:  # it was loaded from a library
            return "for a CPU", "Source", "llvm", ""
    if program.device is not None:
        where = "for CUDA, emulated on the CPU" if program.device.emulation else "for CUDA"
        return where, "CUDA C++", "cuda", program.device.source
    assert program.host.processor is not None
    where = f"for {program.host.processor.cpu}"
    if program.host.listing:
        return where, "Host program", "python", program.host.listing
    # get_source would optimize it again, as slowly as a build.
    return where, "LLVM IR before optimization", "llvm", program.host.text
