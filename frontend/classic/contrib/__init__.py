"""`tvm.contrib`."""
