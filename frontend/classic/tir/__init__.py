"""`tvm.tir`: node classes, intrinsics and vector values."""
