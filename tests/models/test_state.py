"""A model's state: its numbers, what it refuses, and that a cache grows in place."""

import ast
import itertools
import pickle
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from models.graphs import ONE_LEVEL, floats, ints, model, scalar
from models.stateful import CACHES, MODELS, RECURRENT, conversation, conversations, stateful_project
from support import REPOSITORY, Project, Site, cli, make_venv, module_table, raises, run

from tvm_buildhook.frontends.cmake.arguments import read_call
from tvm_buildhook.util.pairs import propose_pairs


def with_conversations(site):
    (site.folder / "turns.pickle").write_bytes(pickle.dumps(conversations()))
    return site


@pytest.fixture(scope="module")
def site(tmp_path_factory, install):
    return with_conversations(install(stateful_project(tmp_path_factory.mktemp("state"), MODELS).wheel()))


def converse(device):
    """Each turn is also taken by a copy, after a truncation, and after a call that fails."""
    import pickle
    from pathlib import Path

    from demo import ops

    for name, turns in pickle.loads(Path("turns.pickle").read_bytes()):

        def call(arguments, state, name=name):
            return getattr(ops, name)(*(ops.runtime.to_device(x, device) for x in arguments), state).numpy()

        state = ops.runtime.new_state(name)
        for _ in range(2):
            for at, (arguments, expected) in enumerate(turns):
                length, twin = state.length, state.copy()
                if name in ("attend", "grouped", "recurrent"):
                    other = [-x if x.dtype == "float32" else x for x in arguments[:-1]]
                    with raises(IndexError, "the index 7 is outside"):
                        call([*other, np.array([7])], state)
                    assert state.length == length
                found = [call(arguments, state), call(arguments, twin)]
                if name in ("attend", "grouped", "merged") and at:
                    assert twin.length == state.length > length
                    twin.truncate(length)
                    found.append(call(arguments, twin))
                for each in found:
                    assert each.shape == expected.shape
                    np.testing.assert_allclose(each, expected, rtol=1e-4, atol=1e-4, err_msg=f"{name} {at}")
            state.reset()
            assert state.length == 0
    if device != "cpu":
        ops.count(np.array(1), state)
        with raises(ValueError, f"the state is on cpu, but this call is on {device}:0"):
            call([np.array(1)], state)


def test_conversations(site):
    site.run(converse, "cpu")


@pytest.mark.long
@pytest.mark.parametrize("device", ["vulkan", "opencl", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_conversations_on_a_gpu(tmp_path, install, device):
    keys = {"cuda": {"archs": ["sm_80"]}} if device == "cuda" else {}
    wheel = stateful_project(tmp_path, MODELS, targets=["cpu", device], **keys).wheel()
    with_conversations(install(wheel)).run(converse, device)


def watch(*names):
    """No kernel's result is as large as a cache, and each cache is read in one place until it doubles."""
    import ctypes

    from demo import ops

    kernels = []

    @ctypes.CFUNCTYPE(None, ctypes.c_int32, ctypes.POINTER(ctypes.c_int64), ctypes.c_int32)
    def observe(unit, operands, count):
        """Note each tensor's address and shape. A DLTensor's words are data, device, rank and shape."""
        tensors = [operands[2 * i + 1] for i in range(count) if operands[2 * i] & 0xFF == 7]
        words = [(ctypes.c_int64 * 4).from_address(address) for address in tensors]
        shapes = [(ctypes.c_int64 * (w[2] & 0xFF)).from_address(w[3]) for w in words]
        kernels.append([(w[0], tuple(shape)) for w, shape in zip(words, shapes, strict=True)])

    def ragged(n, length):
        mask = np.ones((2, length + n), "int64")
        mask[1, 98:100] = 0
        return np.ones((2, n, 64), "f4"), mask, pick

    def exported(n, length):
        return np.ones((1, n), "int64"), np.ones((1, length + n), "int64"), np.arange(n)[None] + length

    pick, sound = np.array([0]), np.ones((1, 2, 300, 4), "f4")
    cases = {
        "attend": (16, lambda n, _: (np.zeros((1, n), "int64"), pick)),
        "grouped": (32, ragged),
        "merged": (8, lambda n, length: (np.ones((1, 2, n, 4), "f4"), sound, np.array([length > 0]))),
    }
    for name in names:
        (row, arguments), state, places = cases.get(name, (32, exported)), ops.runtime.new_state(name), []
        getattr(ops, name)(*arguments(100, 0), state)
        ops.runtime._request("observe_steps", ctypes.cast(observe, ctypes.c_void_p).value)
        for length in range(100, 250):
            kernels.clear()
            getattr(ops, name)(*arguments(1, length), state)
            assert all(np.prod(tensors[-1][1]) < row * length for tensors in kernels if tensors), name
            every = [tensor for tensors in kernels for tensor in tensors if len(tensor[1]) == 4]
            read = {at for at, shape in every if shape[:1] == (length + 1,) or shape == sound.shape}
            places += [read] * (read not in places[-1:])
        ops.runtime._request("observe_steps", 0)
        assert len(places) == 2 and all(len(read) == 2 for read in places), (name, places)


def test_a_token_copies_no_old_row(site):
    site.run(watch, "attend", "grouped", "merged")


@pytest.mark.long
def test_what_pytorchs_exporters_write(tmp_path, install, frameworks_python):
    def export():
        import torch
        import transformers

        sizes = {
            "hidden_size": 64,
            "intermediate_size": 96,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
        }
        config = transformers.LlamaConfig(vocab_size=100, num_hidden_layers=1, **sizes)

        class Net(transformers.LlamaForCausalLM):
            def forward(self, ids, mask, positions, keys, values):
                (cache := transformers.DynamicCache()).update(keys, values, 0)
                return (
                    super().forward(ids, mask, positions, cache).logits,
                    cache.layers[0].keys,
                    cache.layers[0].values,
                )

        inputs = ["ids", "mask", "positions", "past.key", "past.value"]
        axes = [{0: "b", 1: "n"}, {0: "b", 1: "total"}, {0: "b", 1: "n"}, *[{0: "b", 2: "past"}] * 2]
        example = *(torch.ones(2, n).long() for n in (3, 8, 3)), *(torch.randn(2, 2, 5, 16) for _ in "kv")
        names = {"input_names": inputs, "output_names": ["logits", "present.key", "present.value"]}
        net = Net(config).eval()
        torch.onnx.export(net, example, "dynamo.onnx", dynamic_shapes=axes, **names)
        torch.onnx.export(
            net,
            example,
            "traced.onnx",
            dynamic_axes=dict(zip(inputs, axes, strict=True)),
            dynamo=False,
            **names,
        )

    Site(frameworks_python, tmp_path).run(export)
    keys = {"state": CACHES, "last-position": ["logits"]}
    models = {name: (onnx.load(tmp_path / f"{name}.onnx"), keys) for name in ("dynamo", "traced")}
    ids, spans = np.random.default_rng(0).integers(0, 100, (2, 14)), itertools.pairwise([0, 3, 4, 5, 13, 14])
    calls = [(ids[:, a:b], np.ones((2, b), "int64"), np.tile(np.arange(a, b), (2, 1))) for a, b in spans]
    turns = [conversation(name, [(2, 2, 0, 16)] * 2, calls, models[name]) for name in models]
    site = install(stateful_project(tmp_path / "project", models).wheel())
    (site.folder / "turns.pickle").write_bytes(pickle.dumps(turns))
    site.run(converse, "cpu")
    site.run(watch, *models)


def test_what_is_refused(site):
    def refuse():
        import contextlib
        import copy
        import inspect
        import threading

        from demo import ops

        assert list(inspect.signature(ops.attend).parameters) == ["ids", "pick", "state", "logits"]
        assert list(inspect.signature(ops.recurrent).parameters) == ["x", "state_", "state", "y"]
        new, pick = ops.runtime.new_state, np.array([0])
        state, ids = new("attend"), np.zeros((2, 3), "int64")
        for wrong in (None, 3, ids, ops.runtime.empty(1)):
            with raises(TypeError, "attend(): argument 'state' must come from", 'new_state("attend")'):
                ops.attend(ids, pick, wrong)
        with raises(TypeError, "but is a state of count"):
            ops.attend(ids, pick, new("count"))
        with raises(TypeError, "'ids' must be an array"):
            ops.attend(state, pick, state)
        with raises(ValueError, "'chat' is not the name of a model"):
            new("chat")
        with raises(IndexError):  # so it takes no batch size
            ops.attend(ids[:1], pick + 7, state)
        assert ops.attend(ids, pick, state=state, logits=np.empty((2, 1, 20), "f4")) is None
        with raises(ValueError, "'past.key' has an axis of size 2, but this call needs 1"):
            ops.attend(ids[:1], pick, state)
        for length in (4, -1):
            with raises(ValueError, f"the length must be from 0 to 3, not {length}"):
                state.truncate(length)
        twin = copy.copy(state)
        state.reset()
        assert ops.attend(ids[:1], pick, state).shape == (1, 1, 20) and twin.length == 3
        for name, cell in (("recurrent", "h0"), ("window", "past.recent")):
            with raises(ValueError, f"each call replaces '{cell}'"):
                new(name).truncate(0)
        ops.recurrent(np.ones((1, 1, 3), "f4"), pick, state := new("recurrent"))
        with raises(ValueError, "'h0' has an axis of size 1, but this call needs 2"):
            ops.recurrent(np.ones((1, 2, 3), "f4"), pick, state)

        def count():
            while not is_done:
                with contextlib.suppress(RuntimeError):  # the other thread came first
                    ops.count(np.array(100_000), state)

        state, is_done = new("count"), False
        (thread := threading.Thread(target=count)).start()
        with raises(RuntimeError, "the state is in use by another thread"):
            while True:
                ops.count(np.array(0), state)
        is_done = True
        thread.join()
        assert ops.count(np.array(0), state)[0] % 100_000 == 0

    site.run(refuse)


def test_what_cannot_be_built(tmp_path):
    odd = model(
        """(float[n] x, float[2] a, int64[2] b, float[k] c)
        => (float[n] y, float[3] longer, float[1, 2] deeper, float[k] same) {
            y = Neg(x)  longer = Concat <axis = 0> (a, zero)  deeper = Unsqueeze(a, axis)  same = Neg(c)
        }""",
        zero=floats(1),
        axis=ints(0),
    )
    cases = {
        'state: unknown input "cache.*"': {"state": {"cache.*": "present.*"}},
        'for the input "a": unknown output "long" (did you mean "longer"?)': {"state": {"a": "long"}},
        'the input "b" is int64 of rank 1, but the output "y" is float32 of rank 1': {"state": {"b": "y"}},
        'but the output "deeper" is float32 of rank 2': {"state": {"a": "deeper"}},
        'has an axis of size 2, where the output "longer" has 3': {"state": {"a": "longer"}},
        'nothing tells the size "k" of the input "c"': {"state": {"c": "same"}},
        'last-position: unknown output "z"': {"last-position": ["z"]},
        'last-position: the output "y" has no axis before its last': {"last-position": ["y"]},
    }
    error = stateful_project(
        tmp_path, {f"m{at}": (odd, keys) for at, keys in enumerate(cases.values())}
    ).error()
    assert [text for text in cases if text not in error] == [], error
    error = stateful_project(tmp_path, {"m": (odd, {"state": {"a*": "y"}})}).error()
    assert error.endswith('models.m.state: "a*" and "y" must have the same number of *')


def test_the_keys_in_cmake():
    options = ["models.m.state.past.*=present.*", "models.m.last-position=a,b", "models.m.sizes.n=1"]
    file = read_call(["nets", "MODELS", "m=m.onnx", "OPTIONS", *options]).module.models["m"]
    assert (file.state, file.last_position, file.sizes) == (CACHES, ("a", "b"), {"n": 1})


@pytest.mark.parametrize(
    ("inputs", "outputs", "pairs"),
    [
        ("past_key_values.0.key past_key_values.0.value", "present.0.key present.0.value",
         {"past_key_values.*": "present.*"}),
        ("past_key_0 past_value_0 ids", "present_key_0 present_value_0", {"past*": "present*"}),
        ("input state sr", "output stateN", {"state": "stateN"}),
        ("x h0 c0", "y hn cn", {"*0": "*n"}),
        ("x_in cache_in", "x_out cache_out", {"cache_in": "cache_out"}),
        ("input_0 hidden_states", "output_0 hidden_states_out", {}),
    ],
)  # fmt: skip
def test_proposed_pairs(inputs, outputs, pairs):
    assert propose_pairs(dict.fromkeys(inputs.split(), 1), dict.fromkeys(outputs.split(), 1)) == pairs
    assert propose_pairs(dict.fromkeys(inputs.split(), 1), dict.fromkeys(outputs.split(), 2)) == {}


@pytest.mark.long
def test_init_and_check(tmp_path, install):
    (file := tmp_path / "lstm.onnx").write_bytes(RECURRENT.SerializeToString())
    root = tmp_path / "demo"
    assert '{ "*0" = "*n" }' in cli("init", root, "--model", file).stdout
    checked = cli("check", root).stdout
    assert "lstm on cpu: ok" in checked and "not checked: lstm: its `state`" in checked
    install(Project(root).wheel()).run(
        (root / "tests" / "test_ops.py").read_text().replace("32", "1") + "test_lstm()"
    )


@pytest.mark.long
def test_with_pytorch_and_jax(site, frameworks_python):
    def call():
        import pickle
        from pathlib import Path

        import jax
        import torch
        from demo import ops

        turns = dict(pickle.loads(Path("turns.pickle").read_bytes()))["recurrent"]

        def step(x, pick, state):
            return ops.recurrent(x * 1, pick, state) + 0

        def strided(x, pick, state):
            return ops.recurrent(
                x.permute(2, 1, 0).contiguous().permute(2, 1, 0).requires_grad_(), pick, state
            )

        for function in (ops.recurrent, strided, torch.compile(step, backend="aot_eager")):
            state = ops.runtime.new_state("recurrent")
            for arguments, expected in turns:
                found = function(*map(torch.from_numpy, arguments), state)
                torch.testing.assert_close(found.detach(), torch.from_numpy(expected), rtol=1e-4, atol=1e-4)
        with raises(TypeError, "is a state, which JAX cannot pass"):
            ops.recurrent(*map(jax.numpy.asarray, turns[0][0]), state)

    site.run(call, python=frameworks_python)


@pytest.mark.long
def test_with_tvm_ffi(site):
    def call(library):
        import tvm_ffi

        module = tvm_ffi.load_module(library)
        state = module.runtime("new_state", "count")
        found = [np.from_dlpack(module.count(np.array(2), state))[0] for _ in range(3)]
        assert found == [0, 2, 4] and module.runtime("state_length", state) == 0

    site.run(call, str(site.library()))


@pytest.mark.long
@pytest.mark.parametrize("sanitizer", ["address,undefined", "thread"])
def test_from_c_under_the_sanitizers(tmp_path, sanitizer):
    stateful_project(tmp_path, {name: MODELS[name] for name in ("attend", "count")})
    flags = f"-fsanitize={sanitizer} -fno-sanitize-recover=all -g -O1"
    cli("build", tmp_path, "--library", "static", "-o", tmp_path, env={"CFLAGS": flags, "LDFLAGS": flags})
    program = Path(__file__).with_name("states.c")
    run(
        "cc",
        *flags.split(),
        "-Wall",
        "-Werror",
        program,
        "-Iinclude",
        "-Llib",
        "-lops",
        "-lm",
        "-ldl",
        "-pthread",
        cwd=tmp_path,
    )
    run(tmp_path / "a.out", env={"TSAN_OPTIONS": "halt_on_error=1 atexit_sleep_ms=0"})


@pytest.mark.long
def test_unusual_pairs(tmp_path, install):
    """A number, an input as it is, a cache that loops read whole, rows that go first, and a constant."""
    odd = model(
        """(float[n, 3] x, float a0, float[m, 3] b0, float[3, t] c0, float[u, 3] d0, float[2] e0)
        => (float[?, 3] y, float an, float[?, 3] bn, float[3, ?] cn, float[?, 3] dn, float[2] en) {
            an = Add(a0, one)  bn = Identity(x)  dn = Concat <axis = 0> (x, d0)  en = Identity(two)
            turned = Transpose(x)  cn = Concat <axis = 1> (c0, turned)
            sums = CumSum(c0, axis)  rows = Transpose(sums)  flat = Reshape(cn, shape)
            all = Concat <axis = 0> (b0, rows, flat, d0)  total = ReduceSum <keepdims = 0> (e0)
            y = Sum(all, a0, total)
        }""",
        one=scalar(1, "float32"),
        two=floats(2),
        axis=scalar(1),
        shape=ints(-1, 3),
    )
    sink = model("(float[n] x, float[p] a0) => (float[?] an) { an = Concat <axis = 0> (a0, x) }")
    models = {"odd": (odd, {"state": {"*0": "*n"}}), "sink": (sink, {"state": {"a0": "an"}})}
    shapes, calls = [(), (2, 3), (3, 0), (0, 3), (2,)], [(floats(n, 3),) for n in (2, 1, 4, 0, 3)]
    site = install(stateful_project(tmp_path, models).wheel())
    (site.folder / "turns.pickle").write_bytes(
        pickle.dumps([conversation("odd", shapes, calls, models["odd"])])
    )
    site.run(converse, "cpu")

    def with_no_output():
        from demo import ops

        assert "grows in place in its state: c0.\n" in ops.odd.__doc__
        state = ops.runtime.new_state("sink")
        assert ops.sink(np.ones(3, "f4"), state) is None and state.length == 3

    site.run(with_no_output)
    assert "sink(x: float32[n], state: State)" in cli("inspect", site.library()).stdout


@pytest.mark.long
def test_silero_vad(tmp_path, install):
    """Its state's batch has no name, and its outputs come through branches of different rank."""
    run(sys.executable, "-m", "pip", "download", "--no-deps", "silero-vad==6.2.0", cwd=tmp_path)
    with zipfile.ZipFile(*tmp_path.glob("*.whl")) as wheel:
        graph = onnx.load_model_from_string(wheel.read("silero_vad/data/silero_vad.onnx"))
    keys, rate = {"state": {"state": "stateN"}}, np.array(16000)
    _, turns = conversation(
        "vad", [(2, 3, 128)], [(floats(3, 576) / 10, rate) for _ in range(4)], (graph, keys)
    )
    site = install(stateful_project(tmp_path, {"vad": (graph, keys)}).wheel())
    (site.folder / "turns.pickle").write_bytes(pickle.dumps([("vad", turns)]))
    site.run(converse, "cpu")


@pytest.mark.long
def test_a_program_of_pytorchs(tmp_path, python_with_both):
    def export():
        import pickle
        from pathlib import Path

        import torch

        class Net(torch.nn.Module):
            def forward(self, x, keys, h):
                keys = torch.cat([keys, x], 1)
                return (
                    torch.nn.functional.scaled_dot_product_attention(x, keys, keys) + h,
                    keys,
                    x.sum(1, True) + h,
                )

        batch, n, past = (torch.export.Dim(name, min=0) for name in ("batch", "n", "past"))
        shapes, example = (
            [{0: batch, 1: n}, {0: batch, 1: past}, {0: batch}],
            [(2, 3, 8), (2, 5, 8), (2, 1, 8)],
        )
        program = torch.export.export(Net(), tuple(map(torch.randn, example)), dynamic_shapes=shapes)
        torch.export.save(program, "net.pt2")
        keys, h, turns = torch.zeros(3, 0, 8), torch.zeros(3, 1, 8), []
        for x in (torch.randn(3, length, 8) for length in (4, 1, 1, 6)):
            y, keys, h = Net()(x, keys, h)
            turns.append(([x.numpy()], y.numpy()))
        Path("turns.pickle").write_bytes(pickle.dumps([("net", turns)]))

    site = Site(python_with_both, tmp_path)
    site.run(export)
    keys = 'models.net = { path = "net.pt2", state = { keys = "output_1", h = "output_2" } }'
    Project(tmp_path).write({"pyproject.toml": module_table("demo.ops", cpu=ONE_LEVEL) + keys})
    run(python_with_both, "-m", "tvm_buildhook", "build", "-o", ".", cwd=tmp_path)
    site.run(converse, "cpu")


@pytest.mark.long
def test_the_chat_example(tmp_path, frameworks_python):
    example = shutil.copytree(REPOSITORY / "example_project" / "chat", tmp_path / "chat")
    run(
        frameworks_python,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--target",
        tmp_path / "genai",
        "onnxruntime-genai",
    )
    run(frameworks_python, example / "download.py", env={"PYTHONPATH": tmp_path / "genai"})
    # At its level 4, ONNX Runtime rounds activations to 8 bits, which changes some tokens.
    graph = onnx.load(example / "models" / "model.onnx")
    with (example / "pyproject.toml").open("a") as table:
        table.write('cpu.levels = ["x86-64-v3"]\n')
    for attribute in (a for node in graph.graph.node for a in node.attribute if a.name == "accuracy_level"):
        attribute.i = 1
    session = onnxruntime.InferenceSession(graph.SerializeToString())

    def reply(ids, most):
        """Give the likeliest tokens, with no cache."""
        past = {x.name: np.zeros((1, 3, 0, 64), "f4") for x in session.get_inputs()[2:]}
        found = []
        while len(found) < most:
            tokens = np.array([ids + found])
            (logits,) = session.run(
                ["logits"], {"input_ids": tokens, "attention_mask": tokens * 0 + 1, **past}
            )
            if (token := int(logits[0, -1].argmax())) == 2:
                break
            found.append(token)
        return found

    def tokenizer(call):
        code = f"import tokenizers; print(repr(tokenizers.Tokenizer.from_file('tokenizer.json').{call}))"
        return ast.literal_eval(run(python, "-c", code, cwd=example / "models").stdout)

    python = make_venv(tmp_path / "venv", Project(example).wheel(timeout=1800))
    questions, ids, answers = ["What is the capital of France?", "And of Italy?"], [], ""
    for at, question in enumerate(questions):
        text = "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face"
        text *= at == 0
        text += f"<|im_end|>\n<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"
        ids += tokenizer(f"encode({text!r}).ids")
        ids += (answer := reply(ids, 500))
        answers += tokenizer(f"decode({answer})") + "\n"
    assert "Paris" in answers and "Rome" in answers
    assert run(python, "-m", "smol_chat", input="\n".join(questions)).stdout == answers

    _, _, build, compile_, generate, *_ = (example / "main.c").read_text().splitlines()
    cli(*build.split()[2:], cwd=example, timeout=1800)
    run(*compile_.split()[1:], cwd=example)
    prompt = generate.partition("#")[0].split()[2:]
    found = run(example / "generate", *prompt).stdout.split()
    assert list(map(int, found)) == reply(list(map(int, prompt)), 32) and found
