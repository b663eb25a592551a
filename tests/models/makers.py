"""Makes ONNX files as the usual tools write them. It runs where PyTorch and the maker's own tools are.

    python makers.py MAKER

Each file gets a FILE.calls beside it, with inputs and ONNX Runtime's outputs.
"""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # before the import, which reads it
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before the import, or it reports to its maker

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
random = np.random.default_rng(0)
onnxruntime.set_default_logger_severity(3)


def floats(*shape):
    return random.standard_normal(shape, "float32")


def tool(module, *arguments):
    subprocess.run([sys.executable, "-m", module, *arguments], check=True)


def download(repository, name):
    from huggingface_hub import hf_hub_download

    return shutil.copyfile(hf_hub_download(repository, name), Path(name).name)


def dtype_of(value):
    name = value.type.removeprefix("tensor(").removesuffix(")")
    return "float32" if name == "float" else name


def as_array(result):
    """Give maps as rows, and strings as their positions among the sorted ones."""
    if isinstance(result, list):
        return np.array([[row[label] for label in sorted(row)] for row in result], "float32")
    return (
        np.unique(result, return_inverse=True)[1].reshape(result.shape) if result.dtype == object else result
    )


class Calls:
    """Runs a file in ONNX Runtime, and keeps each call. An input that the file lacks is passed over."""

    def __init__(self, file, original=None):
        """`original` is the file before its activations were quantized. Its outputs are kept too."""
        self.file, self.calls = file, []
        self.session, self.original = self._open(file), original and self._open(original)
        self.inputs = {value.name: value for value in self.session.get_inputs()}

    @staticmethod
    def _open(file):
        model = onnx.load(file)
        for attribute in (attribute for node in model.graph.node for attribute in node.attribute):
            if attribute.name == "accuracy_level":  # which lets it round the activations to 8 bits
                attribute.i = 0
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # or each thread quantizes its own rows of an LSTM's state
        options.add_session_config_entry("session.x64quantprecision", "1")  # or its sums saturate on AVX2
        options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
        return onnxruntime.InferenceSession(model.SerializeToString(), options)

    def __call__(self, **given):
        inputs = {name: given[name].astype(dtype_of(value)) for name, value in self.inputs.items()}
        outputs = list(map(as_array, self.session.run(None, inputs)))
        self.calls.append(([*inputs.values()], outputs, self.original and self.original.run(None, inputs)))
        Path(f"{self.file}.calls").write_bytes(pickle.dumps(self.calls))
        return {value.name: x for value, x in zip(self.session.get_outputs(), outputs, strict=True)}


def tokens(batch, length, limit=9000):
    """Each row but the first ends in padding."""
    mask = np.arange(length) < length - np.arange(batch)[:, None] * (length // 4)
    ids = random.integers(limit // 9, limit, (batch, length))
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids * 0}


def encode(file, original=None):
    calls = Calls(file, original)
    return [calls(**tokens(*shape)) for shape in ((1, 1), (1, 9), (2, 40), (3, 17))]


def generate(file, batch=1, sizes=None, **constant):
    """Give a decoder a prompt, and then twice its own token and cache. `sizes` has those of named axes."""
    calls, past = Calls(file), 0
    sizes = {"batch_size": batch, **(sizes or {})}
    caches = {name: value.shape for name, value in calls.inputs.items() if name.startswith("past")}
    state = {
        name: np.zeros([sizes.get(n, 0) if isinstance(n, str) else n for n in shape])
        for name, shape in caches.items()
    }
    ids = random.integers(3, 60, (batch, 9))
    for _ in range(3):
        total = past + ids.shape[1]
        found = calls(
            input_ids=ids,
            attention_mask=np.ones((batch, total)),
            position_ids=np.tile(np.arange(past, total), (batch, 1)),
            use_cache_branch=np.array([past > 0]),
            **state | constant,
        )
        for name in caches:
            if not (past and ".encoder." in name):  # which a merged decoder gives only at first
                present = name.replace("past_key_values", "past").replace("past", "present")
                state[name] = found.get(present, state[name])
        ids, past = found["logits"][:, -1:].argmax(-1), total


def saved_by_onnx_runtime(file, name):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = name
    onnxruntime.InferenceSession(file, options)
    return name


def optimized(file, name, *arguments):
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(str(file), *arguments).save_model_to_file(name)
    return name


def in_4_bits(file, name, **options):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(file), block_size=32, **options)
    quantizer.process()
    quantizer.model.save_model_to_file(name)
    return name


def minilm():
    return download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def optimum(name, *options):
    tool("optimum.exporters.onnx", "-m", name, *options, "exported")
    return Path("exported")


def genai(precision, folder, *source):
    options = "-p", precision, "-e", "cpu", "-o", folder, "--extra_options", "hf_token=false"
    tool("onnxruntime_genai.models.builder", *source, *options)
    return Path(folder)


def optimum_whisper():
    encoder, decoder = (
        download("Xenova/whisper-tiny", f"onnx/{name}.onnx")
        for name in ("encoder_model", "decoder_model_merged")
    )
    hidden = Calls(encoder)(input_features=floats(1, 80, 3000) / 2)["last_hidden_state"]
    generate(decoder, encoder_hidden_states=hidden)


def optimum_t5():
    folder = optimum("google-t5/t5-small", "--task", "text2text-generation-with-past")
    (hidden,) = encode(folder / "encoder_model.onnx")[2].values()
    mask = tokens(*hidden.shape[:2])["attention_mask"]
    generate(
        folder / "decoder_model_merged.onnx", 2, encoder_hidden_states=hidden, encoder_attention_mask=mask
    )


def optimum_detr():
    calls = Calls(optimum("facebook/detr-resnet-50", "--task", "object-detection") / "model.onnx")
    for batch, height, width in ((1, 320, 427), (2, 200, 130)):
        calls(pixel_values=floats(batch, 3, height, width), pixel_mask=np.ones((batch, 64, 64)))


def kokoro():
    """Its vocoder reads the phases of frequencies that are mere rounding, so those become an input."""
    model = onnx.load(download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
    angles = next(
        node.input[0] for node in model.graph.node if node.op_type == "Sin" and "m_source" in node.name
    )
    readers = [node for node in model.graph.node if node.op_type == "Conv" and "noise_convs" in node.name]
    model.graph.output.add(name=angles)
    model.graph.output.add(name=readers[0].input[0])
    inputs = {"input_ids": random.integers(43, 69, (1, 30)), "style": floats(1, 256) / 10}
    inputs["speed"] = np.ones(1, "float32")
    *_, spectrum = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    del model.graph.output[-1]
    for node in readers:
        node.input[0] = "spectrum"
    shape = [1, spectrum.shape[1], "frames"]
    model.graph.input.append(onnx.helper.make_tensor_value_info("spectrum", onnx.TensorProto.FLOAT, shape))
    onnx.save(model, "model.onnx")
    Calls("model.onnx")(**inputs, spectrum=spectrum)


def optimizer_minilm():
    encode(optimized(file := minilm(), "fused.onnx", "bert", 12, 384))
    encode(saved_by_onnx_runtime(file, "extended.onnx"))


def optimizer_gpt2():
    file = optimum("distilbert/distilgpt2", "--task", "text-generation-with-past") / "model.onnx"
    generate(optimized(file, "fused.onnx", "gpt2", 12, 768))


def four_bits_minilm():
    from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

    onnx.save(onnx.version_converter.convert_version(onnx.load(minilm()), 21), file := "newer.onnx")
    encode(in_4_bits(file, "blocks.onnx", is_symmetric=False, op_types_to_quantize=("MatMul", "Gather")))
    encode(in_4_bits(file, "qdq.onnx", quant_format=quantization.QuantFormat.QDQ))
    quantizer = MatMulBnb4Quantizer(onnx.load(file), MatMulBnb4Quantizer.NF4, 64)
    quantizer.process()
    quantizer.model.save_model_to_file("bnb4.onnx")
    encode("bnb4.onnx")


def four_bits_smollm2():
    generate(in_4_bits(optimum(SMOL, "--task", "text-generation-with-past") / "model.onnx", "blocks.onnx"))


def dynamic_minilm():
    file = optimized(minilm(), "fused.onnx", "bert", 12, 384)
    quantization.quantize_dynamic(
        file, "int8.onnx", extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT}
    )
    encode("int8.onnx", file)


def dynamic_lstm():
    from exports import export

    export(Path(file := "lstm.onnx"), is_small=False)
    quantization.quantize_dynamic(file, "int8.onnx", reduce_range=True)
    calls = Calls("int8.onnx", file)
    for batch, length in ((1, 1), (3, 20)):
        calls(x=floats(batch, length, 128))


def static_resnet():
    from exports import export

    class Samples(quantization.CalibrationDataReader):
        def __init__(self):
            self.left = iter(floats(4, 2, 3, 224, 224))

        def get_next(self):
            return next(({name: x} for x in self.left), None)

    export(Path(file := "resnet.onnx"), is_small=False)
    (name,) = Calls(file).inputs
    unsigned = {"activation_type": quantization.QuantType.QUInt8, "per_channel": True, "reduce_range": True}
    for form in quantization.QuantFormat:
        quantization.quantize_static(file, f"{form}.onnx", Samples(), quant_format=form, **unsigned)
        Calls(f"{form}.onnx", file)(**{name: floats(2, 3, 224, 224)})


def genai_smollm2():
    generate(genai("fp32", "float", "-m", SMOL) / "model.onnx", 2, {"kv_cache_dim": 64})


def genai_smollm2_int4():
    generate(genai("int4", "int4", "-m", SMOL) / "model.onnx", 2, {"kv_cache_dim": 64})


def with_random_weights(model, name):
    """Save it with a tokenizer, which the builder wants."""
    model.save_pretrained(name)
    for file in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(download(SMOL, file), name)
    return "-i", name


def genai_families():
    import torch
    import transformers as hf

    torch.manual_seed(0)
    small = {"vocab_size": 64, "hidden_size": 64, "intermediate_size": 64, "max_position_embeddings": 64}
    small |= {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
    small |= {"initializer_range": 0.1, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    mixed = {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1, "moe_intermediate_size": 64}
    for name, precision, config in [
        ("qwen3", "int8", hf.Qwen3Config(**small)),
        ("gemma2", "int4", hf.Gemma2Config(**small, sliding_window=4)),
        ("lfm2_moe", "int4", hf.Lfm2MoeConfig(**small, **mixed, num_experts=4, num_experts_per_tok=2)),
        (
            "gpt_oss",
            "fp32",
            hf.GptOssConfig(**small, num_local_experts=4, num_experts_per_tok=2, sliding_window=4),
        ),
    ]:
        source = with_random_weights(hf.AutoModelForCausalLM.from_config(config), f"{name}_weights")
        generate(
            genai(precision, name, *source) / "model.onnx", 2, {"kv_cache_dim": 16, "past_sliding_length": 4}
        )


def classical():
    import lightgbm
    import onnxmltools
    import xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType
    from skl2onnx import to_onnx
    from sklearn import (
        compose,
        ensemble,
        gaussian_process,
        impute,
        linear_model,
        neighbors,
        neural_network,
        preprocessing,
        svm,
    )
    from sklearn.pipeline import make_pipeline

    np.random.seed(0)  # which scikit-learn draws from
    x = np.c_[floats(400, 7), random.integers(0, 5, 400)].astype("float32")
    gaps = np.where(random.random(x.shape) < 0.1, np.float32("nan"), x)
    y = x[:, 0] + x[:, 1] * x[:, 2] + x[:, 7] % 2
    two, four = (y > 0.5) * 1, np.digitize(y, [-0.5, 0.5, 1.5])
    words, few = np.array(["ant", "bee", "cat", "dog"])[four], {"n_estimators": 10}
    columns = compose.make_column_transformer(
        (preprocessing.StandardScaler(), [0, 1, 2]),
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), [7]),
    )
    filled = make_pipeline(impute.SimpleImputer(), preprocessing.MinMaxScaler(), linear_model.Ridge())
    for name, (model, rows, target) in {
        "logistic": (make_pipeline(columns, linear_model.LogisticRegression()), x, words),
        "ridge": (filled, gaps, y),
        "forest": (ensemble.RandomForestClassifier(**few), x, words),
        "boosting": (ensemble.GradientBoostingClassifier(**few), x, two * 4 + 3),
        "mlp": (neural_network.MLPClassifier(8, max_iter=30), x, four),
        "svc": (svm.SVC(probability=True), x, four),
        "svr": (svm.SVR(kernel="poly"), x, y),
        "neighbours": (neighbors.KNeighborsRegressor(), x, y),
        "process": (gaussian_process.GaussianProcessRegressor(alpha=0.1), x.astype("float64"), y),
        "xgb_classes": (xgboost.XGBClassifier(**few), gaps, four),
        "xgb_values": (xgboost.XGBRegressor(**few), gaps, y),
        "lgb_classes": (lightgbm.LGBMClassifier(**few, verbose=-1), gaps, words),
        "lgb_values": (lightgbm.LGBMRegressor(**few, verbose=-1), gaps, y),
    }.items():
        model.fit(rows[:200], target[:200])
        convert = {"xgb": onnxmltools.convert_xgboost, "lgb": onnxmltools.convert_lightgbm}.get(name[:3])
        types = [("X", FloatTensorType([None, 8]))]
        options = {"optim": "cdist"} if name == "process" else None
        built = convert(model, initial_types=types) if convert else to_onnx(model, rows[:1], options=options)
        onnx.save(built, file := f"{name}.onnx")
        Calls(file)(X=rows[200:])


if __name__ == "__main__":
    globals()[sys.argv[1]]()
