"""A plug-in for pytest: PyTorch as our support package would see it if the names in HIDDEN were gone.

PyTorch itself still needs them, so they are away only while that package looks for them.
"""

import functools
import importlib
import os

import torch

_places = [name.rpartition(".") for name in os.environ["HIDDEN"].split()]
_hidden = [
    (functools.reduce(getattr, filter(None, path.split(".")), torch), name) for path, _, name in _places
]
_values = [getattr(owner, name) for owner, name in _hidden]
for owner, name in _hidden:
    delattr(owner, name)
ops = importlib.import_module("demo.ops")
importlib.import_module("demo._ops_support.torch_tensors").pytorch_of(ops._tbh_library)
for (owner, name), value in zip(_hidden, _values, strict=True):
    setattr(owner, name, value)
