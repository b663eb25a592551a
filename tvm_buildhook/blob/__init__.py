"""TVM's byte format, read and written, and the object file that carries it. See docs/blob-format.md."""
