"""The operators that `topi` exports at its top level."""
