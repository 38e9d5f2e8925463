"""From loop IR to kernels."""
