"""What is generated round the compiled kernels: C tables, the manifest, the Python module, the wheel."""
