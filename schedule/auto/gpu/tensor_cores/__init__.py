"""Kernels whose sums of products run on tensor cores."""
