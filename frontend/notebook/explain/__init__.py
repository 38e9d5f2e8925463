"""`te.explain`: analyses of a lowered schedule, and suggestions for improving it."""
