"""Build Apache TVM kernels into wheels that need no compiler and no TVM."""

from .declaration import TVMModule

__all__ = ["TVMModule"]
__version__ = "0.1.0"
