"""Tells torch.compile which of our functions to run and not trace. The first trace imports it."""

import sys

from . import entries, torch_calls

_constant = sys.modules["torch"].compiler.assume_constant_result
entries.tuple_attribute = _constant(entries.tuple_attribute)
entries.scalar_dtypes = _constant(entries.scalar_dtypes)
torch_calls.overload_path = _constant(torch_calls.overload_path)
