"""Which reorderings of a reduction's iterations are legal."""

from te.ir.expr import IterVar
from te.reduction import Reduction
from te.schedule import reassociation
from te.schedule.stage import Stage


def reduction_of(stage: Stage) -> Reduction:
    assert stage.reduction is not None
    return stage.reduction


def is_rectangular(stage: Stage) -> bool:
    """Whether the ranges depend on nothing but sizes."""
    return not any(
        bound.reads_memory or any(isinstance(var, IterVar) for var in bound.variables)
        for bounds in reduction_of(stage).ranges
        for bound in bounds
    )


def may_regroup(stage: Stage) -> bool:
    """Whether runs of consecutive iterations may be reduced separately."""
    return reassociation.is_proved(stage, reorders=False)


def may_reorder(stage: Stage) -> bool:
    """Whether the iterations may be regrouped and reordered freely."""
    return reassociation.is_proved(stage, reorders=True)
