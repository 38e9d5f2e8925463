"""Pieces of real networks at random sizes, to find where a schedule is slow."""
