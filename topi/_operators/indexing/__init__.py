"""Operators whose indices come from data, or that compute indices."""
