"""Schedules: how a computation's loops are arranged and where its stages are stored."""

from te.schedule.schedule import Schedule, create_schedule
from te.schedule.stage import Stage

__all__ = ["Schedule", "Stage", "create_schedule"]
