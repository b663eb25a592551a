"""The operators of ai.onnx.ml, against ONNX Runtime. Each case is a model with an output for each variant."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
from models.graphs import GPUS, ONE_LEVEL, outcomes
from onnx import helper, numpy_helper
from support import Project, cli, raises

random = np.random.default_rng(0)
NAMES = ["oak", "ash", "élm"]
MODES = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
# Features and thresholds are both drawn from these, so that they often meet.
EDGES = np.array([0, -0.0, 1e-45, -1e-45, 1, np.nextafter(np.float32(1), 2), -2.5, np.inf, -np.inf], "f4")
HOSTILE = random.choice([*EDGES, np.float32("nan")], (150, 4))
PLAIN = random.standard_normal((37, 4), "f4")
WHOLE = random.integers(-1, 4, (37, 4)).astype("f4")


def numbers(*shape):
    return random.standard_normal(shape).ravel().tolist()


def node(operator, inputs="x", outputs="y", **attributes):
    domain = "" if onnx.defs.has(operator) else "ai.onnx.ml"
    return helper.make_node(operator, inputs.split(), outputs.split(), domain=domain, **attributes)


def model(*nodes, kind="float32", version=3, **weights):
    """Its input is x, and its outputs are all that no node reads."""
    read = {name for each in nodes for name in each.input}
    graph = helper.make_graph(
        nodes,
        "graph",
        [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(np.dtype(kind)), ["n", "m"])],
        [onnx.ValueInfoProto(name=name) for each in nodes for name in each.output if name not in read],
        [numpy_helper.from_array(np.array(array), name) for name, array in weights.items()],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", version)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def variants(operator, outputs, *attributes):
    """Give a node for each set of attributes."""
    return [
        node(operator, "x", " ".join(f"{name}{at}" for name in outputs.split()), **each)
        for at, each in enumerate(attributes)
    ]


def trees(prefix, targets, count=3, modes=MODES[:1], draw=random.standard_normal):
    """Give the attributes of lopsided trees. `targets(tree)` says to which a leaf gives weights."""
    nodes, weights = [], []
    for tree, at in itertools.product(range(count), range(11)):
        is_leaf, first = at not in (0, 1, 2, 4, 8), {0: 1, 1: 3, 2: 5, 4: 7, 8: 9}.get(at, 0)
        mode = "LEAF" if is_leaf else modes[len(nodes) % len(modes)]
        test = (at % 4, float(random.choice(EDGES)), int(random.integers(2)) if len(modes) > 1 else 0)
        nodes.append((tree, at, mode, first + 1, first, *test))
        weights += [(tree, at, int(target), float(draw())) for target in targets(tree) if is_leaf]
    fields = "treeids nodeids modes truenodeids falsenodeids featureids values missing_value_tracks_true"
    names = [f"nodes_{x}" for x in fields.split()]
    names += [f"{prefix}_{x}" for x in ("treeids", "nodeids", "ids", "weights")]
    return dict(zip(names, [*zip(*nodes, strict=True), *zip(*weights, strict=True)], strict=True))


def in_doubles(attributes):
    """Its thresholds lie just beside float32's."""
    for name in ("nodes_values", "target_weights"):
        array = np.array(attributes.pop(name)) * (1 + 1e-12)
        attributes[f"{name}_as_tensor"] = numpy_helper.from_array(array)
    return attributes


def sets_of_members():
    def tensor(*items, kind="f4"):
        return numpy_helper.from_array(np.array(items, kind))

    return node(
        "TreeEnsemble",
        n_targets=2,
        aggregate_function=0,
        post_transform=1,
        tree_roots=[0, 2],
        nodes_modes=tensor(6, 1, 6, kind="u1"),
        nodes_featureids=[0, 1, 2],
        nodes_splits=tensor(0, 1, 0),
        nodes_missing_value_tracks_true=[0, 1, 1],
        nodes_trueleafs=[0, 1, 1],
        nodes_truenodeids=[1, 0, 3],
        nodes_falseleafs=[1, 1, 1],
        nodes_falsenodeids=[2, 1, 4],
        membership_values=tensor(1, 4, 2, np.nan, 1, np.nan),
        leaf_targetids=[0, 1, 0, 1, 0],
        leaf_weights=tensor(*numbers(5)),
    )


def svm(per_class, **attributes):
    count, total = len(per_class), sum(per_class)
    return dict(
        vectors_per_class=per_class,
        support_vectors=numbers(total, 4),
        coefficients=numbers(count - 1, total),
        rho=numbers(count * (count - 1) // 2),
        kernel_params=[0.3, 0.5, 3.0],
        classlabels_ints=[7, 3, 5][:count],
        **attributes,
    )


TWO = {"classlabels_int64s": [7, 3]}
SIGNED = trees("class", lambda _: [0]) | TWO
CASES = {
    "branches": (
        model(node("TreeEnsembleRegressor", n_targets=1, **trees("target", lambda _: [0], 19, MODES))),
        HOSTILE,
    ),
    "doubles": (
        model(
            node(
                "TreeEnsembleRegressor",
                n_targets=3,
                aggregate_function="MAX",
                base_values=numbers(3),
                **in_doubles(trees("target", lambda _: [random.integers(3)], 2, MODES)),
            ),
            kind="float64",
        ),
        HOSTILE.astype("f8") * random.choice([1, 1 + 1e-12, 1 + 2e-12], HOSTILE.shape),
    ),
    "members": (model(sets_of_members(), version=5), np.r_[HOSTILE, WHOLE * 2]),
    "two_classes": (
        model(
            *variants(
                "TreeEnsembleClassifier",
                "label scores",
                SIGNED | {"post_transform": "LOGISTIC", "base_values": [0.2]},
                SIGNED | {"class_weights": np.abs(SIGNED["class_weights"]) / 5},
            )
        ),
        PLAIN,
    ),
    "named_classes": (
        model(
            node(
                "TreeEnsembleClassifier",
                outputs="label scores",
                classlabels_strings=NAMES,
                post_transform="SOFTMAX",
                **trees("class", lambda _: range(3)),
            ),
            node("ZipMap", "scores", "chances", classlabels_strings=NAMES),
        ),
        PLAIN,
    ),
    "pipeline": (
        model(
            node("Imputer", "x", "a", imputed_value_floats=numbers(4), replaced_value_float=np.nan),
            node("Scaler", "a", "b", offset=numbers(4), scale=numbers(4)),
            node("Normalizer", "b", "c", norm="L2"),
            node(
                "LinearClassifier",
                "c",
                "label scores",
                coefficients=numbers(3, 4),
                intercepts=numbers(3),
                classlabels_ints=[7, 3, 5],
                post_transform="SOFTMAX_ZERO",
            ),
            node("ZipMap", "scores", "chances", classlabels_int64s=[7, 3, 5]),
        ),
        np.where(WHOLE == 0, np.float32("nan"), PLAIN),
    ),
    "encoders": (
        model(
            node("ArrayFeatureExtractor", "x columns", "a"),
            node("LabelEncoder", "a", "b", keys_floats=[2.0, 0.0], values_int64s=[5, 9], default_int64=4),
            node("OneHotEncoder", "b", "c", cats_int64s=[9, 4]),
            node("Binarizer", "x", "d", threshold=1.0),
            node("FeatureVectorizer", "c d", inputdimensions=[5, 3]),
            node("OneHotEncoder", "x", "strict", cats_int64s=[3, 2, 1, 0, -1], zeros=0),
            node("Cast", "b", "e", to=onnx.TensorProto.INT64),
            node("ArrayFeatureExtractor", "words e", "named"),
            columns=[3, 0],
            words=[*"abcdeabcde"],
        ),
        WHOLE,
    ),
    "svms": (
        model(
            *variants(
                "SVMClassifier",
                "label scores",
                svm([2, 1, 3], kernel_type="RBF", prob_a=numbers(3), prob_b=numbers(3)),
                svm([2, 4], kernel_type="POLY"),
            )
        ),
        PLAIN,
    ),
}


def expected(built, x):
    """Give what ONNX Runtime does, with maps as rows, and strings as their positions."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    for result in onnxruntime.InferenceSession(built.SerializeToString(), options).run(None, {"x": x}):
        if isinstance(result, list):
            labels = NAMES if NAMES[0] in result[0] else [7, 3, 5]
            yield np.array([[row[label] for label in labels] for row in result], "f4")
        elif result.dtype == object:
            yield np.vectorize((NAMES if result.flat[0] in NAMES else "abcde").index)(result)
        else:
            yield result


def project_of(root, models, **keys):
    files = {f"{name}.onnx": built.SerializeToString() for name, built in models.items()}
    keys |= {"cpu": ONE_LEVEL} if keys.get("targets", ["cpu"]) == ["cpu"] else {}
    return Project.make(root, files, sources=[], models={name: f"{name}.onnx" for name in models}, **keys)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    shifted = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]>
        graph (float[n, 3] x, float[3] shift = {1, 1, 1}) => (seq(map(int64, float)) chances) {
            scores = Add(x, shift)
            chances = ai.onnx.ml.ZipMap <classlabels_int64s = [7, 3, 5]> (scores)
        }"""
    )
    models = {name: case[0] for name, case in CASES.items()}
    return project_of(tmp_path_factory.mktemp("classical"), models | {"shifted": shifted})


@pytest.fixture(scope="module")
def site(project, install):
    return install(project.wheel())


def compare(site, names, device):
    calls = [(name, [CASES[name][1][:rows]]) for name in names for rows in (None, 1)]
    for (name, [x]), found in zip(
        calls, outcomes(site.python, site.folder, "demo.ops", calls, device), strict=True
    ):
        for ours, theirs in zip(found, expected(CASES[name][0], x), strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-5, 1e-5, strict=True, err_msg=name)


def test_results(site):
    compare(site, CASES, "cpu")


@pytest.mark.cuda
def test_trees_on_gpus(tmp_path, install):
    site = install(project_of(tmp_path, {"branches": CASES["branches"][0]}, **GPUS).wheel())
    for device in GPUS["targets"]:
        compare(site, ["branches"], device)


def test_labels_are_to_be_had_by_name(site):
    def check(names):
        import json

        from demo import ops

        constants = ops.runtime.constants
        for output in ("label", "chances"):
            assert json.loads(constants[f"named_classes/{output}/labels"].numpy().tobytes()) == names
        assert constants["pipeline/chances/labels"].numpy().tolist() == [7, 3, 5]
        assert "The columns of chances are the labels 7, 3, 5." in ops.pipeline.__doc__

    site.run(check, NAMES)


def test_a_default_is_overridden_before_a_zip_map(site):
    def check():
        from demo import ops

        x = np.array([[1, 2, 3]], "f4")
        assert ops.shifted(x).tolist() == [[2, 3, 4]]
        assert ops.shifted(x, shift=-x[0]).tolist() == [[0, 0, 0]]
        assert ops.runtime.constants["shifted/chances/labels"].numpy().tolist() == [7, 3, 5]

    site.run(check)


def test_rows_that_do_not_fit(site):
    def check():
        from demo import ops

        assert ops.branches(np.zeros((0, 4), "f4")).shape == (0, 1)
        with raises(ValueError, "it tests the feature 2, and a row has 2"):
            ops.branches(np.zeros((5, 2), "f4"))
        with raises(ValueError, "it takes rows of 4 features, not of 5"):
            ops.svms(np.zeros((1, 5), "f4"))
        with raises(IndexError, "a value is in no category"):
            ops.encoders(np.full((1, 4), 8, "f4"))

    site.run(check)


def test_check_compares_labels_and_maps(project, site):
    printed = cli("check", "named_classes", cwd=project.root).stdout
    assert "cases against ONNX Runtime" in printed and "1 passed, 0 failed" in printed


def test_refusals(tmp_path):
    def regressor(**changes):
        return model(node("TreeEnsembleRegressor", n_targets=1, **trees("target", lambda _: [0]) | changes))

    named = node("LinearClassifier", "x", "a b", coefficients=numbers(3, 4), classlabels_strings=NAMES)
    models = {
        "form a cycle": regressor(nodes_truenodeids=[0] * 33),
        "names a node that is not there": regressor(nodes_truenodeids=[50] * 33),
        "number 1 of its 1 targets": regressor(target_ids=[1] * 18),
        "the attribute nodes_colours is not supported": regressor(nodes_colours=[1]),
        "only as the labels": model(named, node("Cast", "a", to=onnx.TensorProto.INT64)),
        "encode them as integers": model(node("OneHotEncoder", cats_strings=NAMES)),
    }
    error = project_of(tmp_path, {f"m{at}": built for at, built in enumerate(models.values())}).error()
    assert [words for words in models if words not in error] == []
