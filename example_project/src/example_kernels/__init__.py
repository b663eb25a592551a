"""Kernels compiled by tvm-buildhook. They are in `example_kernels.ops`."""
