"""Each device gives what the CPU gives."""

import numpy as np
import pytest
from devices.harness import call
from devices.project.kernels import cases


def random_array(random, tensor):
    if tensor.dtype == "bool":
        return random.random(tensor.shape) < 0.4
    if "float" in tensor.dtype:
        return random.uniform(tensor.low, tensor.high, tensor.shape).astype(tensor.dtype)
    return random.integers(tensor.low, tensor.high, tensor.shape, tensor.dtype, endpoint=True)


def compare(ops, kernel, device, inputs, output):
    # Unlike fillings, so that what neither writes cannot pass as equal.
    (expected,) = call(ops, kernel, "cpu", inputs, [np.zeros(output.shape, output.dtype)])
    (actual,) = call(ops, kernel, device, inputs, [np.ones(output.shape, output.dtype)])
    assert len(np.unique(expected)) > 1
    if expected.dtype.kind == "f":
        tolerance = 200 * np.finfo(expected.dtype).eps
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("name", cases.OPERATORS)
def test_operator(ops, device, name):
    operator, random = cases.OPERATORS[name], np.random.default_rng(0)
    compare(ops, name, device, [random_array(random, x) for x in operator.inputs], operator.output)


@pytest.mark.parametrize(("result", "seed"), cases.RANDOM_KERNELS)
def test_random_expressions(ops, device, result, seed):
    random, inputs = np.random.default_rng(seed), []
    for dtype in cases.EXPRESSION_TYPES:
        bounds = (np.iinfo(dtype).min, np.iinfo(dtype).max) if "int" in dtype else ()
        inputs.append(random_array(random, cases.Tensor((cases.INPUT_ROWS, cases.LENGTH), dtype, *bounds)))
    compare(
        ops,
        f"random_{result}_{seed}",
        device,
        inputs,
        cases.Tensor((cases.ROWS[result], cases.LENGTH), result),
    )


def test_scan(ops, device):
    x = np.random.default_rng(0).integers(0, 99, (3, 700), "int32")
    np.testing.assert_array_equal(call(ops, "scan", device, [x], [np.ones_like(x)])[0], x.cumsum(1) - x)
