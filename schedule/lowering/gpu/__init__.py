"""The steps of lowering that only GPU kernels need."""
