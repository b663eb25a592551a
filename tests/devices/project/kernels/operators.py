from cases import OPERATORS
from tvm import te, topi


def _function(operator):
    inputs = [te.placeholder(x.shape, x.dtype, f"input{i}") for i, x in enumerate(operator.inputs)]
    return te.create_prim_func([*inputs, operator.compute(topi, *inputs)])


def kernels(target):
    return {name: _function(operator) for name, operator in OPERATORS.items()}
