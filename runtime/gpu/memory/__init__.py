"""Device memory, and the arrays in it."""
