"""Forests from scikit-learn against ONNX Runtime, on one row and on 10,000.

ONNX Runtime gets them without the final ZipMap, whose dictionaries would take it longer than the trees do.
"""

from __future__ import annotations

import functools
import importlib
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before the import, or it reports to its maker

import numpy as np
import onnxruntime
from harness import Row, build_in_place, in_turns, print_rows, rows_from, seconds, table, write_pyproject

FEATURES = 20
FORESTS = {
    "deep": "random forest, 100 full trees, 3 classes",
    "boosted": "gradient boosting, 200 trees of depth 6",
}


def samples(count: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(count)
    x = random.standard_normal((count, FEATURES), "float32")
    return x, x[:, 0] + x[:, 1] * x[:, 2] + np.sin(3 * x[:, 3]) + 0.3 * random.standard_normal(count)


def write_models(folder: Path) -> None:
    from skl2onnx import to_onnx
    from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier

    x, y = samples(2000)
    deep = RandomForestClassifier(100, random_state=0).fit(x, np.digitize(y, [-0.6, 0.6]))
    boosted = GradientBoostingRegressor(n_estimators=200, max_depth=6, max_features=4, random_state=0).fit(
        x, y
    )
    (folder / "deep.onnx").write_bytes(to_onnx(deep, x[:1], options={"zipmap": False}).SerializeToString())
    (folder / "boosted.onnx").write_bytes(to_onnx(boosted, x[:1]).SerializeToString())


def rows_in_this_process() -> Iterator[Row]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ["TVM_NUM_THREADS"])
    for stem, name in FORESTS.items():
        model = importlib.import_module(stem).run
        session = onnxruntime.InferenceSession(f"{stem}.onnx", options)
        for count, words in ((1, "one row"), (10_000, "10,000 rows")):
            x, _ = samples(count)
            ours, peer = functools.partial(model, x), functools.partial(session.run, None, {"X": x})
            found = ours()
            np.testing.assert_allclose(
                found[-1] if isinstance(found, tuple) else found, peer()[-1], atol=1e-5
            )
            yield Row(f"{name}, {words}", *in_turns(seconds(ours), seconds(peer), 5), "s", "ONNX Runtime", 1)


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as name:
        write_models(folder := Path(name))
        write_pyproject(
            folder, "forests", *({"name": stem, "models.run": f"{stem}.onnx"} for stem in FORESTS)
        )
        build_in_place(folder)
        return rows_from([sys.executable, __file__, "--json"], folder)


if __name__ == "__main__":
    if sys.argv[1:]:
        print_rows(rows_in_this_process())
    else:
        print(table(measure()))
