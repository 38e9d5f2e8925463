"""tutorials/llama.py, on tiny random models, against the formulas in NumPy."""

import ast
import json
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import te
import topi
from tutorials import llama

PLAIN = {
    "model_type": "llama", "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2,
    "num_attention_heads": 4, "vocab_size": 128, "rms_norm_eps": 1e-5, "eos_token_id": 2,
}  # fmt: skip
LLAMA3 = {
    "rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
    "original_max_position_embeddings": 64,
}  # fmt: skip
# No size is a multiple of a block, and the heads do not add up to the width.
ODD = PLAIN | {
    "hidden_size": 44, "intermediate_size": 70, "num_attention_heads": 6, "num_key_value_heads": 2,
    "head_dim": 10, "vocab_size": 101, "rope_theta": 500.0, "rope_scaling": LLAMA3,
}  # fmt: skip
BIASES = "q", "k", "v", "o", "gate", "up", "down"
WINDOWED = PLAIN | {
    "model_type": "mistral", "sliding_window": 9, "num_key_value_heads": 1,
    "rope_parameters": {"rope_type": "linear", "factor": 2, "rope_theta": 100.0},
}  # fmt: skip


def write(folder, config, dtype="float32", biases=(), shards=1):
    """A checkpoint. Returns its weights in float64."""
    width, inner, heads = (
        config[x] for x in ("hidden_size", "intermediate_size", "num_attention_heads")
    )
    depth, words = config.get("head_dim", width // heads), (config["vocab_size"], width)
    wide, narrow = heads * depth, config.get("num_key_value_heads", heads) * depth
    layer = {
        "self_attn.q": (wide, width), "self_attn.k": (narrow, width),
        "self_attn.v": (narrow, width), "self_attn.o": (width, wide),
        "mlp.gate": (inner, width), "mlp.up": (inner, width), "mlp.down": (width, inner),
    }  # fmt: skip
    shapes = {"model.embed_tokens.weight": words, "model.norm.weight": (width,)}
    if not config.get("tie_word_embeddings"):
        shapes["lm_head.weight"] = words
    for prefix in (f"model.layers.{n}" for n in range(config["num_hidden_layers"])):
        shapes |= {f"{prefix}.{x}_layernorm.weight": (width,) for x in ("input", "post_attention")}
        for name, shape in layer.items():
            shapes[f"{prefix}.{name}_proj.weight"] = shape
            if name.partition(".")[2] in biases:
                shapes[f"{prefix}.{name}_proj.bias"] = shape[:1]
    random = np.random.default_rng(0)
    weights = {
        name: random.normal("norm" in name, shape[-1] ** -0.5, shape).astype(dtype)
        for name, shape in shapes.items()
    }
    for n in range(shards):
        name = f"model-{n + 1:05}-of-{shards:05}" if shards > 1 else "model"
        save_file(dict(list(weights.items())[n::shards]), folder / f"{name}.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    return {name: x.astype("float64") for name, x in weights.items()}


def rounded(weights, form):
    """What Q8_0 or Q4_0 leaves of the matrices. The vocabulary has 8 bits in both."""

    def block(x, bits):
        extreme = np.take_along_axis(x, np.abs(x).argmax(1, keepdims=True), 1)
        scale = (np.abs(extreme) / 127 if bits == 8 else extreme / -8).astype("float16")
        return np.clip(np.round(x / scale), -(1 << bits - 1), (1 << bits - 1) - 1) * scale

    def matrix(x, bits):
        return np.hstack([block(x[:, n : n + 32], bits) for n in range(0, x.shape[1], 32)])

    return {
        name: matrix(x, 4 if form == "int4" and "_proj" in name else 8) if x.ndim == 2 else x
        for name, x in weights.items()
    }


def frequencies(config, depth):
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    plain = 1 / (config | rope).get("rope_theta", 1e4) ** (np.arange(0, depth, 2) / depth)
    if rope.get("rope_type") != "llama3":
        return plain / rope.get("factor", 1)
    low, high = rope["low_freq_factor"], rope["high_freq_factor"]
    waves = rope["original_max_position_embeddings"] / (2 * np.pi / plain)
    smooth = np.clip((waves - low) / (high - low), 0, 1)
    assert {0, 1} < set(smooth), "each of the three bands has a frequency"
    return (1 - smooth) * plain / rope["factor"] + smooth * plain


def reference(config, weights, tokens):
    def linear(x, name):
        return x @ weights[f"{name}_proj.weight"].T + weights.get(f"{name}_proj.bias", 0)

    def norm(x, name):
        squares = (x * x).mean(-1, keepdims=True)
        return x / np.sqrt(squares + config["rms_norm_eps"]) * weights[f"{name}.weight"]

    def turned(x):
        a, b = np.split(x, 2, -1)
        z = (a + 1j * b) * np.exp(1j * np.arange(n)[:, None, None] * frequencies(config, depth))
        return np.concatenate([z.real, z.imag], -1)

    x, n, heads = (
        weights["model.embed_tokens.weight"][tokens],
        len(tokens),
        config["num_attention_heads"],
    )
    depth, age = config.get("head_dim", x.shape[1] // heads), np.arange(n)[:, None] - np.arange(n)
    visible = (age >= 0) & (age < config.get("sliding_window", n))
    for prefix in (f"model.layers.{n}" for n in range(config["num_hidden_layers"])):
        h = norm(x, f"{prefix}.input_layernorm")
        q, k, v = (linear(h, f"{prefix}.self_attn.{y}").reshape(n, -1, depth) for y in "qkv")
        k, v = (y.repeat(heads // y.shape[1], 1) for y in (k, v))
        shares = np.exp(np.einsum("ihd,jhd->hij", turned(q), turned(k)) / depth**0.5) * visible
        attended = np.einsum("hij,jhd->ihd", shares / shares.sum(-1, keepdims=True), v)
        x = x + linear(attended.reshape(n, -1), f"{prefix}.self_attn.o")
        h = norm(x, f"{prefix}.post_attention_layernorm")
        gate, up = linear(h, f"{prefix}.mlp.gate"), linear(h, f"{prefix}.mlp.up")
        x = x + linear(gate / (1 + np.exp(-gate)) * up, f"{prefix}.mlp.down")
    return (
        norm(x, "model.norm")
        @ weights.get("lm_head.weight", weights["model.embed_tokens.weight"]).T
    )


def random_tokens(count, seed=0):
    return np.random.default_rng(seed).integers(0, 100, count).tolist()


def check_logits(model, config, weights, tolerance):
    """All at once, and in steps of each size that has kernels of its own."""
    tokens = random_tokens(llama.CHUNK + 45)
    expected, context = reference(config, weights, tokens), llama.Context(model)
    steps = np.split(np.int32(tokens), [1, 2, 5, 13, 22, 23, 290, 291, 292])
    for found in model.logits(tokens), np.vstack([context.feed(x, len(x))[0] for x in steps]):
        errors = np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)
        assert errors.max() < tolerance


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    folder = tmp_path_factory.mktemp("odd")
    weights = write(folder, ODD, ml_dtypes.bfloat16, BIASES, shards=3)
    return llama.load(folder), weights


def test_float32_gives_the_logits_of_the_formulas(odd):
    check_logits(odd[0], ODD, odd[1], 2e-5)


@pytest.mark.parametrize(
    ("form", "config", "dtype", "biases"),
    [
        ("int4", ODD | {"tie_word_embeddings": True}, "float16", "qkv"),
        *((form, PLAIN, "float32", ()) for form in llama.FORMS),
        *((form, WINDOWED, "float32", BIASES) for form in llama.FORMS),
        ("int8", ODD | {"model_type": "qwen2"}, "float32", "qkv"),
    ],
)
@pytest.mark.long
def test_each_form_gives_the_logits_of_its_weights(tmp_path, form, config, dtype, biases):
    weights, model = write(tmp_path, config, dtype, tuple(biases)), llama.load(tmp_path, form)
    if form == "float32":
        check_logits(model, config, weights, 2e-5)
    else:  # activations of 8 bits make the difference, which is a tenth of that of 4-bit weights
        check_logits(model, config, rounded(weights, form), 0.05)
    tables = [x for x in model.step.program.constants if x.shape[1:] == (config["hidden_size"], 64)]
    assert len(tables) == (1 if config.get("tie_word_embeddings") else 2)


@pytest.mark.parametrize("length", [1, 7, llama.CHUNK, 2 * llama.CHUNK + 1])
def test_generation_is_greedy_after_any_prompt_and_outgrows_its_cache(odd, length):
    model, weights = odd
    prompt = random_tokens(length)
    answer = list(model.generate(prompt, max_tokens=150, stop=()))
    assert len(answer) == 150 and {type(x) for x in answer} == {int}
    expected = reference(ODD, weights, prompt + answer)[length - 1 : -1]
    assert (expected[np.arange(150), answer] > expected.max(1) - 1e-4).all()


def test_a_token_is_one_native_call_on_one_cache(odd, monkeypatch):
    model, step, caches = odd[0], odd[0].step, []
    monkeypatch.setattr(model, "step", lambda *x: caches.append(x[2].ctypes.data) or step(*x))
    list(model.generate(random_tokens(20), 10, stop=()))
    assert len(caches) == 10 and len(set(caches)) == 1


def test_it_ends_before_a_stop_token_and_sequences_are_independent(odd, monkeypatch):
    model, prompt = odd[0], random_tokens(5)
    whole = list(model.generate(prompt, 20, stop=()))
    before = whole[: whole.index(whole[9])]
    assert list(model.generate(np.array(prompt), 10**12, stop=[whole[9]])) == before
    assert list(model.generate(prompt, 0)) == [] and model.stop == [2]
    monkeypatch.setattr(model, "stop", [whole[9]])
    assert list(model.generate(prompt)) == before
    pairs = zip(model.generate(prompt, 20, ()), model.generate([1], 20, ()), strict=True)
    assert [x for x, _ in pairs] == whole


def test_a_temperature_samples_the_softmax(odd):
    model, weights = odd
    drawn = [next(model.generate([3], stop=(), temperature=0.4, seed=n)) for n in range(2000)]
    shares = np.exp(reference(ODD, weights, [3])[0] / 0.4)
    assert np.abs(np.bincount(drawn, minlength=101) / 2000 - shares / shares.sum()).max() < 0.03


@pytest.mark.parametrize("tokens", [[], [101], [-1], [1.5], [[1, 2]], "text"])
def test_wrong_tokens_are_refused(odd, tokens):
    with pytest.raises(te.ArgumentError, match="integers from 0 to 100"):
        next(odd[0].generate(tokens))


def test_the_script_streams_an_answer_in_the_chat_template(odd, monkeypatch, capsys):
    model, folder = odd[0], odd[0].checkpoint.folder
    with pytest.raises(te.ArgumentError, match=r"no tokenizer\.json"):
        model.prompt("a")
    words = {"a": 0, "b": 1, "[": 2, "]": 3} | {f"<0x{n:02X}>": n + 4 for n in range(256)}
    described = {"type": "BPE", "vocab": words, "merges": [], "byte_fallback": True}
    described = {"model": described, "decoder": {"type": "ByteFallback"}, "added_tokens": []}
    (folder / "tokenizer.json").write_text(json.dumps({"version": "1.0", **described}))
    assert model.prompt("ab") == [0, 1]
    template = "{{ bos_token }}{{ messages[0].content }}{% if add_generation_prompt %}]{% endif %}"
    settings = {"bos_token": {"content": "["}, "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    assert model.prompt("ab") == [2, 0, 1, 3]
    monkeypatch.setattr(sys, "argv", ["llama.py", "ab", "--model", str(folder), "--max-tokens=9"])
    monkeypatch.setattr(llama, "load", lambda *_: model)
    monkeypatch.setattr(model, "generate", lambda *_, **__: model.tokenizer.encode("aéb").ids)
    llama.main()
    assert capsys.readouterr().out == "aéb\n"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "gpt2"}, "model_type in config.json is 'gpt2', expected 'llama' or"),
        ({"hidden_act": "gelu"}, "hidden_act is 'gelu'"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"use_sliding_window": True}, "use_sliding_window"),
        ({"rope_scaling": {"type": "yarn"}}, "rope_type is 'yarn'"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"vocab_size": 100}, r"shape of model.embed_tokens.weight is \(128, 64\)"),
        ({"vocab_size": None}, "vocab_size"),
        ({"num_key_value_heads": 3}, "num_attention_heads % num_key_value_heads is 1"),
    ],
)
def test_a_model_that_it_cannot_run_is_refused(tmp_path, change, message):
    write(tmp_path, PLAIN)
    (tmp_path / "config.json").write_text(json.dumps(PLAIN | change))
    with pytest.raises(te.ArgumentError, match=message):
        llama.load(tmp_path)


def test_wrong_files_and_forms_are_refused(tmp_path):
    def refused(message, name=tmp_path, form="float32"):
        with pytest.raises(te.ArgumentError, match=message):
            llama.load(name, form)

    refused("model_type in config.json is None")
    refused("is no folder", tmp_path / "missing")
    refused("weights is 'int2'", form="int2")
    write(tmp_path, PLAIN)
    weights = load_file(file := tmp_path / "model.safetensors")
    save_file({name: x.astype("int8") for name, x in weights.items()}, file)
    refused("dtype of model.embed_tokens.weight is 'I8'")
    file.write_bytes(file.read_bytes()[:-9])
    refused("model.safetensors")
    file.unlink()
    refused("No .safetensors file")


def test_it_uses_only_public_names():
    modules = {"te": te, "topi": topi, "nn": topi.nn}
    nodes = list(ast.walk(ast.parse(Path(llama.__file__).read_text())))
    used = [
        (modules[x.value.id], x.attr)
        for x in nodes
        if isinstance(x, ast.Attribute) and getattr(x.value, "id", None) in modules
    ]
    for x in nodes:
        if isinstance(x, ast.ImportFrom) and x.module.partition(".")[0] in modules:
            used += [(sys.modules[x.module], alias.name) for alias in x.names]
    assert used and not [name for module, name in used if name not in module.__all__]
