"""Seeded random kernels of many stages, each stage both as a te tensor and as a NumPy function.

Results are compared exactly, so a graph holds only steps that every target must get to the last bit: no
math function whose error is merely bounded, no product that could be fused with a sum, and sums of floats
only over small whole numbers, whose order cannot matter.
"""

import operator
import random
from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes  # noqa: F401 (it teaches NumPy the name "bfloat16")
import numpy as np
from tvm import te, tirx, topi

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
DTYPES = ["bool", *INTEGERS, *FLOATS]
SIZES = [0, 1, 1, 2, 3, 5, 7, 17, 33, 67]


@dataclass
class Value:
    """A matrix. `axes` names its two sizes, and `compute` gives it from the inputs and the sizes."""

    tensor: te.Tensor
    axes: str
    compute: Callable
    text: str

    @property
    def dtype(self):
        return str(self.tensor.dtype)


def sample(rng, shape, dtype):
    """Small numbers, mixed with the type's limits, and in about every other array with NaN."""
    if dtype == "bool":
        return rng.random(shape) < 0.5
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        special = [limits.min, limits.max, limits.min + 1, limits.max - 1, limits.max // 2 + 1, 0, 1]
        usual = rng.integers(-9, 10, shape) if rng.random() < 0.5 else rng.integers(-(2**63), 2**63, shape)
    else:
        special = [0.0, -0.0, 0.5, -2.5, 255.0, 257.0, 60000.0, np.inf, -np.inf]
        special += [np.nan] * 2 * (rng.random() < 0.5)
        usual = rng.integers(-4000, 4000, shape) / rng.choice([1, 16, 100])
    share = rng.choice([0.05, 0.3, 0.3, 1])
    special = np.array(special, dtype)[rng.integers(0, len(special), shape if share < 1 else (*shape[:1], 1))]
    return np.where(rng.random(shape) < share, special, usual.astype(dtype))


def _whole_numbers(x):
    return np.where(np.abs(x) < 1000, x, 0).astype("int32") % 7 - 3


class Graph:
    def __init__(self, seed, stages=9):
        self.seed, self.random = seed, random.Random(seed)
        self.fixed = {name: self.random.choice(SIZES) for name in "nm" if self.random.random() < 0.3}
        index = self.random.choice(["int64", "int64", "int32"])
        self.sizes = {name: tirx.const(size, index) for name, size in self.fixed.items()}
        self.sizes = {"n": te.var("n", index), "m": te.var("m", index), "1": 1, **self.sizes}
        self.inputs, self.values = [], []
        self.input(self.random.choice(DTYPES), "nm")
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        steps += [self.step_arithmetic, self.step_cast] * 2
        while len(self.values) < stages + len(self.inputs):
            self.random.choice(steps)(self.random.choice(self.values[-2:]))
        computed = [value for value in self.values if not any(value is x for x in self.inputs)]
        self.outputs = [computed[-1], *self.random.sample(computed[:-1], 2)]

    def function(self):
        return te.create_prim_func([value.tensor for value in (*self.inputs, *self.outputs)])

    def cases(self, count=4):
        """Give lists of inputs, each with the outputs that NumPy computes."""
        rng = np.random.default_rng(self.seed)
        for _ in range(count):
            sizes = {"n": rng.choice(SIZES), "m": rng.choice(SIZES), "1": 1, **self.fixed}
            known = {id(x): sample(rng, [sizes[axis] for axis in x.axes], x.dtype) for x in self.inputs}
            with np.errstate(all="ignore"):
                for value in self.values:
                    if id(value) not in known:
                        known[id(value)] = np.asarray(value.compute(known)).astype(value.dtype)
            yield tuple([known[id(value)] for value in part] for part in (self.inputs, self.outputs))

    def __str__(self):
        lines = [
            f"{value.tensor.op.name}: {value.dtype}[{value.axes}] = {value.text}" for value in self.values
        ]
        return "\n".join(
            [*lines, f"outputs {[value.tensor.op.name for value in self.outputs]}, {self.fixed}"]
        )

    # Ways to add a value

    def input(self, dtype, axes):
        tensor = te.placeholder([self.sizes[axis] for axis in axes], dtype, f"x{len(self.inputs)}")
        self.inputs.append(Value(tensor, axes, None, "input"))
        self.values.append(self.inputs[-1])
        return self.inputs[-1]

    def add(self, text, tensor, axes, function, *operands):
        def compute(known):
            return function(*(known[id(operand)] for operand in operands))

        text += f"({', '.join(operand.tensor.op.name for operand in operands)})"
        self.values.append(Value(tensor, axes, compute, text))
        return self.values[-1]

    def stage(self, text, axes, formula, function, *operands):
        tensor = te.compute([self.sizes[axis] for axis in axes], formula, f"t{len(self.values)}")
        return self.add(text, tensor, axes, function, *operands)

    def map(self, text, formula, function, *operands):
        """An elementwise stage. An axis of size 1 is broadcast."""
        axes = "".join(max(operand.axes[at] for operand in operands) for at in range(2))

        def element(*point):
            subscripts = [
                [0 if axis == "1" else i for axis, i in zip(x.axes, point, strict=True)] for x in operands
            ]
            return formula(*(x.tensor(*at) for x, at in zip(operands, subscripts, strict=True)))

        return self.stage(text, axes, element, function, *operands)

    def cast(self, x, dtype):
        if x.dtype == dtype:
            return x
        if x.dtype in FLOATS and dtype in INTEGERS:
            # NumPy's result for a float that does not fit depends on the processor.
            low = 0 if dtype.startswith("u") else -100
            x = self.map(
                "fitting",
                lambda a: tirx.Select(tirx.all(a >= low, a < 100), a, tirx.const(7, x.dtype)),
                lambda a: np.where((a >= low) & (a < 100), a, 7),
                x,
            )
        if {x.dtype, dtype} & {"float16", "bfloat16"} and {x.dtype, dtype} & {"float64", "int64", "uint64"}:
            x = self.cast(x, "float32")  # whether this rounds twice is the library's choice
        return self.map("cast", lambda a: a.astype(dtype), lambda a: a, x)

    def partner(self, x, dtype=None):
        """A value that broadcasts with `x`: often `x` itself, an earlier one, or a new input."""
        suitable = [y for y in self.values if all(b in (a, "1") for a, b in zip(x.axes, y.axes, strict=True))]
        if len(self.inputs) < 4 and self.random.random() < 0.4:
            return self.input(dtype or x.dtype, x.axes)
        return self.cast(self.random.choice(suitable), dtype or x.dtype)

    def number(self, x):
        if x.dtype in FLOATS:
            return self.random.choice([0.5, -3.0, 1024.0, 12582912.0 if x.dtype == "float32" else 1536.0])
        limits = np.iinfo(x.dtype)
        return self.random.choice([1, 2, 3, 8, 100, min(limits.max, 2**63 - 1), max(limits.min, -7) or 5])

    def binary(self, x, text, formula, function):
        if x.dtype == "bool" or self.random.random() < 0.6:
            return self.map(text, formula, function, x, self.partner(x))
        number = self.number(x)
        return self.map(
            f"{text} {number}",
            lambda a: formula(a, tirx.const(number, x.dtype)),
            lambda a: function(a, np.array(number, x.dtype)),
            x,
        )

    def summand(self, x):
        """`x`, or for floats whole numbers from -3 to 3 that depend on it."""
        if x.dtype not in FLOATS:
            return x

        def formula(a):
            return (
                tirx.Select(tirx.abs(a) < 1000, a, tirx.const(0, x.dtype)).astype("int32") % 7 - 3
            ).astype(x.dtype)

        return self.map("whole", formula, _whole_numbers, x)

    # The steps. Each may also add nothing, if `x` does not suit it.

    def step_cast(self, x):
        self.cast(x, self.random.choice(DTYPES))

    def step_arithmetic(self, x):
        choices = [("max", tirx.max, np.maximum), ("min", tirx.min, np.minimum)]
        if x.dtype != "bool":
            choices += [("add", tirx.Add, np.add), ("sub", tirx.Sub, np.subtract)] * 2
        if x.dtype in INTEGERS:
            choices += [("mul", tirx.Mul, np.multiply)] * 2
        self.binary(x, *self.random.choice(choices))

    def step_undo(self, x):
        """What a simplifier likes best: (x + c) - c, or (x * c) // c."""
        if x.dtype != "bool":
            c, is_sum = self.number(x), x.dtype in FLOATS or self.random.random() < 0.5
            for step in (operator.add, operator.sub) if is_sum else (operator.mul, operator.floordiv):
                x = self.map(
                    f"{step.__name__} {c}",
                    lambda a, step=step, dtype=x.dtype: step(a, tirx.const(c, dtype)),
                    lambda a, step=step: step(a, np.array(c, a.dtype)),
                    x,
                )

    def step_bits(self, x):
        if x.dtype in INTEGERS:
            step = self.random.choice(
                [operator.and_, operator.or_, operator.xor, operator.lshift, operator.rshift]
            )
            self.map(step.__name__, step, step, x, self.partner(x))
        elif x.dtype == "bool":
            choices = [("and", tirx.And, np.logical_and), ("or", tirx.Or, np.logical_or)]
            self.binary(x, *self.random.choice(choices))

    def step_unary(self, x):
        if x.dtype == "bool":
            self.map("not", tirx.Not, np.logical_not, x)
            return
        choices = [("abs", tirx.abs, np.abs)]
        if x.dtype in FLOATS:
            choices += [(name, getattr(tirx, name), getattr(np, name)) for name in ("floor", "ceil", "trunc")]
            choices += [("round", tirx.round, np.rint), ("negative", operator.neg, np.negative)]
        else:
            choices += [("invert", operator.invert, np.invert)]
        self.map(*self.random.choice(choices), x)

    def step_divide(self, x):
        if x.dtype in INTEGERS:
            choices = [("floordiv", tirx.floordiv, np.floor_divide), ("floormod", tirx.floormod, np.mod)]
            self.binary(x, *self.random.choice([*choices, ("truncmod", tirx.truncmod, np.fmod)]))

    def step_compare(self, x):
        name = self.random.choice(["lt", "le", "gt", "ge", "eq", "ne"])
        return self.binary(x, name, getattr(tirx, name.upper()), getattr(operator, name))

    def step_select(self, x):
        choose = self.random.choice([tirx.Select, tirx.if_then_else])
        self.map("where", choose, np.where, self.step_compare(x), x, self.partner(x))

    def step_transpose(self, x):
        self.stage("transpose", x.axes[::-1], lambda i, j: x.tensor[j, i], np.transpose, x)

    def step_slice(self, x):
        size, zero = self.sizes[x.axes[1]], tirx.const(0, x.dtype)
        if self.random.random() < 0.5:
            self.stage("flip", x.axes, lambda i, j: x.tensor[i, size - 1 - j], np.fliplr, x)
            return
        self.stage(
            "shift",
            x.axes,
            lambda i, j: tirx.if_then_else(j + 2 < size, x.tensor[i, j + 2], zero),
            lambda a: np.concatenate([a, np.zeros((len(a), 2), a.dtype)], 1)[:, 2:],
            x,
        )

    def step_stretch(self, x):
        """Neighbours read one element, and take it or its complement in turns."""
        if x.dtype in INTEGERS:
            share = self.random.choice([2, 4])

            def formula(i, j):
                return tirx.if_then_else(j % 2 == 0, x.tensor[i, j // share], ~x.tensor[i, j // share])

            def function(a):
                j = np.arange(a.shape[1])
                return np.where(j % 2 == 0, a[:, j // share], ~a[:, j // share])

            self.stage(f"stretch {share}", x.axes, formula, function, x)

    def step_window(self, x):
        """The sum of three neighbours, with ones beyond the edges."""
        if x.dtype != "bool":
            x, size, k = self.summand(x), self.sizes[x.axes[1]], te.reduce_axis((0, 3), "k")

            def formula(i, j):
                is_inside = tirx.all(j + k >= 1, j + k - 1 < size)
                return te.sum(tirx.if_then_else(is_inside, x.tensor[i, j + k - 1], tirx.const(1, x.dtype)), k)

            def function(a):
                padded = np.pad(a, ((0, 0), (1, 1)), constant_values=1)
                return padded[:, :-2] + a + padded[:, 2:]

            self.stage("window", x.axes, formula, function, x)

    def reduction(self, x, text, make, function):
        axis = self.random.randrange(2)
        axes = f"1{x.axes[1]}" if axis == 0 else f"{x.axes[0]}1"
        tensor = make(x.tensor, axis, keepdims=True)
        return self.add(f"{text} {axis}", tensor, axes, lambda a: np.expand_dims(function(a, axis), axis), x)

    def step_sum(self, x):
        if x.dtype != "bool":
            wide = "float64" if x.dtype in FLOATS else x.dtype
            self.reduction(self.summand(x), "sum", topi.sum, lambda a, axis: a.astype(wide).sum(axis, wide))
        else:
            name = self.random.choice(["any", "all"])
            self.reduction(x, name, getattr(topi, name), getattr(np, name))

    def step_masked_sum(self, x):
        if x.dtype != "bool":
            mask, k = self.step_compare(x), te.reduce_axis((0, self.sizes[x.axes[1]]), "k")
            x = self.summand(x)
            wide = "float64" if x.dtype in FLOATS else x.dtype
            self.stage(
                "masked sum",
                f"{x.axes[0]}1",
                lambda i, _: te.sum(x.tensor[i, k], k, where=mask.tensor[i, k], init=tirx.const(3, x.dtype)),
                lambda a, where: a.astype(wide).sum(1, wide, keepdims=True, initial=3, where=where),
                x,
                mask,
            )

    def step_extremum(self, x):
        if x.dtype == "bool":
            return
        name = self.random.choice(["max", "min"])
        if x.dtype in FLOATS:
            start = -np.inf if name == "max" else np.inf
        else:
            start = np.iinfo(x.dtype).min if name == "max" else np.iinfo(x.dtype).max
        self.reduction(
            x, name, getattr(topi, name), lambda a, axis: getattr(np, name)(a, axis, initial=start)
        )

    def step_argmax(self, x):
        name = self.random.choice(["argmax", "argmin"])

        def function(a, axis):
            a = a.astype("float64") if x.dtype in FLOATS else a
            return getattr(np, name)(a, axis) if a.shape[axis] else np.full(a.shape[1 - axis], -1)

        if x.dtype != "bool":
            self.reduction(x, name, getattr(topi, name), function)

    def step_scan(self, x):
        if x.dtype != "bool" and self.random.random() < 0.5:
            x, axis = self.summand(x), self.random.randrange(2)
            self.add(
                f"cumsum {axis}", topi.cumsum(x.tensor, axis), x.axes, lambda a: a.cumsum(axis, a.dtype), x
            )

    def step_matmul(self, x):
        if x.dtype != "bool":
            a, b = self.summand(x), self.summand(self.partner(x))
            if a.axes == b.axes:
                wide = "float64" if x.dtype in FLOATS else x.dtype
                tensor = topi.matmul(a.tensor, b.tensor, transp_b=True)
                self.add(
                    "matmul", tensor, a.axes[0] * 2, lambda p, q: p.astype(wide) @ q.astype(wide).T, a, b
                )

    def product(self, text, a, b, left, right, function, *others):
        """The rows of `a` by those of `b`, with `left(i, k)` and `right(j, k)` as the factors."""
        k = te.reduce_axis((0, self.sizes[a.axes[1]]), "k")
        axes = a.axes[0] + b.axes[0]
        return self.stage(
            text, axes, lambda i, j: te.sum(left(i, k) * right(j, k), k), function, a, b, *others
        )

    def pair(self, x, first, second):
        """Two values with the axes of `x`, in the given dtypes."""
        other = self.partner(x)
        return self.cast(x, first), self.cast(other if other.axes == x.axes else x, second)

    def step_quantized_product(self, x):
        a, b = self.pair(x, *self.random.choices(["int8", "uint8"], k=2))
        zero, offset = self.input(a.dtype, f"{x.axes[0]}1"), self.random.choice([0, 0, 128, -3])
        self.product(
            f"quantized product {offset}",
            a,
            b,
            lambda i, k: a.tensor[i, k].astype("int32") - zero.tensor[i, 0].astype("int32"),
            lambda j, k: b.tensor[j, k].astype("int32") - offset,
            lambda p, q, z: (p.astype("int32") - z) @ (q.astype("int32") - offset).T,
            zero,
        )

    def step_widened_product(self, x):
        a, b = map(self.summand, self.pair(x, *[self.random.choice(["float16", "bfloat16"])] * 2))
        factors = (lambda i, k, x=x: x.tensor[i, k].astype("float32") for x in (a, b))
        self.product("widened product", a, b, *factors, lambda p, q: p.astype("f4") @ q.astype("f4").T)

    def step_packed_product(self, x):
        """The right factor has 4-bit integers, several to a word."""
        kind, count = self.random.choice([("uint8", 2), ("uint32", 8)])
        a, words = self.pair(x, "float32", kind)
        a = self.summand(a)

        def right(j, k):
            word = words.tensor[j, k // count] >> (k % count * 4).astype(kind)
            return (word & tirx.const(15, kind)).astype("float32") - 8

        def function(p, q):
            k = np.arange(q.shape[1])
            return p @ ((q[:, k // count] >> (k % count * 4).astype(kind) & 15).astype("float32") - 8).T

        self.product(f"packed product {count}", a, words, lambda i, k: a.tensor[i, k], right, function)

    def step_scaled_product(self, x):
        """bfloat16 by 4-bit integers. Each element of `x` meets a group of those, which shares a scale."""
        a, words = self.pair(x, "bfloat16", "uint32")
        a, scale, group = (
            self.summand(a),
            self.summand(self.partner(x, "float32")),
            self.random.choice([16, 33]),
        )
        if scale.axes != x.axes:
            return
        g, t = te.reduce_axis((0, self.sizes[x.axes[1]]), "g"), te.reduce_axis((0, group), "t")

        def element(i, j):
            weight = (words.tensor[j, g] >> (t % 8 * 4).astype("uint32") & 15).astype("float32") - 8
            return te.sum(a.tensor[i, g].astype("float32") * (weight * scale.tensor[j, g]), [g, t])

        def function(p, q, s):
            return p.astype("f4") @ (sum((q >> t % 8 * 4 & 15).astype("f4") - 8 for t in range(group)) * s).T

        self.stage(f"scaled product {group}", x.axes[0] * 2, element, function, a, words, scale)

    def step_weighted_distance(self, x):
        """Its term is no product of two."""
        a, b = map(self.summand, self.pair(x, *[self.random.choice(["float32", "float64"])] * 2))
        k = te.reduce_axis((0, self.sizes[x.axes[1]]), "k")

        def element(i, j):
            return te.sum(tirx.abs(a.tensor[i, k] - b.tensor[j, k]) * a.tensor[j, k] / 4, k)

        self.stage(
            "distance", x.axes[0] * 2, element, lambda p, q: (abs(p[:, None] - q) * p / 4).sum(2), a, b
        )

    def step_triangle(self, x):
        other, gap = self.partner(x), self.random.choice([-2, 0, 9])
        if other.axes == x.axes:
            choose = self.random.choice([tirx.Select, tirx.if_then_else])
            self.stage(
                f"triangle {gap}",
                x.axes,
                lambda i, j: choose(j <= i + gap, x.tensor[i, j], other.tensor[i, j]),
                lambda p, q: np.where(np.tri(*p.shape, gap, bool), p, q),
                x,
                other,
            )

    def step_attention(self, x):
        """Its scores are so far apart that each weight is 0 or 1."""
        q, v = map(self.summand, self.pair(x, "float32", "float32"))
        factors = (lambda i, k, x=x: x.tensor[i, k] for x in (q, v))
        scores = self.product("scores", q, v, *factors, lambda p, q: p @ q.T)
        tensor = topi.max(scores.tensor, 1, keepdims=True)
        most = self.add("max", tensor, f"{x.axes[0]}1", lambda s: s.max(1, None, True, -np.inf), scores)
        weights = self.map(
            "weights",
            lambda s, m: tirx.exp((s - m) * 1024),
            lambda s, m: np.exp((s - m) * 1024),
            scores,
            most,
        )
        self.add("values", topi.matmul(weights.tensor, v.tensor), x.axes, np.matmul, weights, v)

    def step_total(self, x):
        """One value from so many terms that threads may share them."""
        if x.dtype in INTEGERS:
            i, j, k = (te.reduce_axis((0, n), "k") for n in (*(self.sizes[axis] for axis in x.axes), 97))
            self.stage(
                "total",
                "11",
                lambda _, __: te.sum(x.tensor[i, j] ^ k.var.astype(x.dtype), [i, j, k]),
                lambda a: (a[..., None] ^ np.arange(97, dtype=a.dtype)).sum(dtype=a.dtype).reshape(1, 1),
                x,
            )
