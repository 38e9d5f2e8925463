"""Expressions, the loop IR, and their meaning. Internal: nothing here is public."""
