"""From a schedule to the loop IR. Lowering never changes the schedule."""

from te.schedule.lowering.driver import lower, lower_for_build

__all__ = ["lower", "lower_for_build"]
