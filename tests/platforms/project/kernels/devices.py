from tvm import te

_x = te.placeholder((64,), "float32", name="x")
twice = te.create_prim_func([_x, te.compute((64,), lambda i: _x[i] * 2, name="y")])
