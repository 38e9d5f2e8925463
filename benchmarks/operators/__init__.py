"""Operators under te.auto_schedule, beside libraries and other compilers."""
