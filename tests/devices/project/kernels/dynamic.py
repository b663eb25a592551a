from tvm import te, topi

_n = te.var("n", "int64")
_a, _b = te.placeholder((_n,), name="a"), te.placeholder((_n,), name="b")
add = te.create_prim_func([_a, _b, topi.add(_a, _b)])

_x = te.placeholder((_n, 8), name="x")
column_sums = te.create_prim_func([_x, topi.sum(_x, axis=0)])
# Two launches, with a workspace between them.
weighted_sums = te.create_prim_func([_x, topi.sum(topi.sum(_x, axis=1, keepdims=True) * _x, axis=0)])
