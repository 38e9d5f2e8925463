"""A Llama-family language model on te: python tutorials/llama.py "Why is the sky blue?"

`Checkpoint` reads the files. The functions after it define the kernels, and `link` joins those of
all layers into one native step, which `Model` calls. Lesson 13 explains the choices.
"""

import argparse
import ctypes
import functools
import gc
import json
import math
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (it gives NumPy the bfloat16 of most checkpoints)
import numpy as np
from safetensors import SafetensorError, safe_open

import te
import topi
from te.runtime import Kernel
from te.steps import If, Loop, Part
from topi import nn

FORMS = "float32", "int8", "int4"
BLOCK = 32  # weights that share a scale
PANEL = 64  # words of the vocabulary that lie side by side
CHUNK = 256  # the most tokens of a step, which bounds its workspace


def check(what: str, found: Any, *allowed: Any) -> None:
    if found not in allowed:
        raise te.ArgumentError(f"{what} is {found!r}, expected {' or '.join(map(repr, allowed))}.")


class Checkpoint:
    """A model in the format of `transformers`. A weight is read when it is asked for."""

    def __init__(self, name: str | Path) -> None:
        self.folder = Path(name)
        if not self.folder.is_dir():
            from huggingface_hub import snapshot_download

            wanted = ["*.json", "*.jinja", "model*.safetensors"]
            try:
                self.folder = Path(snapshot_download(str(name), allow_patterns=wanted))
            except (OSError, ValueError) as error:
                raise te.ArgumentError(f"{name} is no folder, and no download: {error}") from None
        self.config = config = self.settings("config")
        check("model_type in config.json", config.get("model_type"), "llama", "mistral", "qwen2")
        check("hidden_act", config.get("hidden_act", "silu"), "silu", "swish")
        for option in "quantization_config", "use_sliding_window":
            check(option, config.get(option), None, False)
        self.width, self.inner = self.size("hidden_size"), self.size("intermediate_size")
        self.layers, self.vocabulary = self.size("num_hidden_layers"), self.size("vocab_size")
        self.heads = self.size("num_attention_heads")
        self.kv_heads = config.get("num_key_value_heads") or self.heads
        check("num_attention_heads % num_key_value_heads", self.heads % self.kv_heads, 0)
        self.depth = config.get("head_dim") or self.width // self.heads
        self.window = config["model_type"] == "mistral" and config.get("sliding_window", 4096)
        self.frequencies = self._frequencies()
        self.files: dict[str, Path] = {}
        for path in sorted(self.folder.glob("*.safetensors")):
            try:
                with safe_open(path, "numpy") as file:
                    self.files |= dict.fromkeys(file.keys(), path)
            except SafetensorError as error:
                raise te.ArgumentError(f"{path} is damaged: {error}") from None

    def size(self, name: str) -> int:
        check(f"The type of {name} in config.json", type(self.config.get(name)).__name__, "int")
        return self.config[name]

    def text(self, name: str) -> str:
        return path.read_text("utf-8") if (path := self.folder / name).exists() else ""

    def settings(self, name: str) -> dict[str, Any]:
        return json.loads(self.text(f"{name}.json") or "{}")

    def read(self, name: str, *shape: int) -> np.ndarray:
        if name not in self.files:
            raise te.ArgumentError(f"No .safetensors file in {self.folder} has {name}.")
        with safe_open(self.files[name], "numpy") as file:
            check(f"The dtype of {name}", file.get_slice(name).get_dtype(), "F32", "F16", "BF16")
            check(f"The shape of {name}", tuple(file.get_slice(name).get_shape()), shape)
            return file.get_tensor(name).astype("float32", copy=False)

    def _frequencies(self) -> np.ndarray:
        """The angle by which each pair of a head's elements turns from one position to the next."""
        rope = self.config.get("rope_scaling") or self.config.get("rope_parameters") or {}
        rope = self.config | rope
        kind = rope.get("rope_type", rope.get("type", "default"))
        check("rope_type", kind, "default", "linear", "llama3")
        check("partial_rotary_factor", rope.get("partial_rotary_factor"), 1, None)
        plain = rope.get("rope_theta", 10000) ** -(np.arange(0, self.depth, 2) / self.depth)
        if kind == "llama3":  # only the slow ones are stretched
            turns = rope["original_max_position_embeddings"] * plain / (2 * math.pi)
            ends = rope["low_freq_factor"], rope["high_freq_factor"]
            return plain * np.interp(turns, ends, [1 / rope["factor"], 1])
        return plain / rope["factor"] if kind == "linear" else plain


@functools.cache
def quantizer(columns: int, form: str) -> Kernel:
    matrix = te.placeholder((te.var("rows"), columns))
    return te.auto_build(list(nn.quantize_blocks(matrix, form, BLOCK, "float16")))


def linear(c: Checkpoint, x: te.Tensor, form: str, prefix: str, **rows: int) -> te.Tensor:
    """The named projections side by side: one product, which quantizes `x` once."""
    names, columns = {f"{prefix}.{name}_proj": n for name, n in rows.items()}, int(x.shape[1])
    weight = np.concatenate([c.read(f"{name}.weight", n, columns) for name, n in names.items()])
    if form == "float32":
        y = nn.dense(x, te.constant(weight, copy=False))
    else:
        integers, scales = map(te.constant, quantizer(columns, form)(weight))
        y = nn.block_dense(x, integers, scales, block_size=BLOCK, activations="int8")
    if any(f"{name}.bias" in c.files for name in names):
        y += te.constant(np.concatenate([c.read(f"{name}.bias", n) for name, n in names.items()]))
    return y


def norm(c: Checkpoint, x: te.Tensor, name: str) -> te.Tensor:
    weight = te.constant(c.read(f"{name}.weight", c.width))
    return nn.rms_norm(x, weight, -1, c.config.get("rms_norm_eps", 1e-6))


def layer(c: Checkpoint, prefix: str, form: str) -> tuple[Kernel, Kernel]:
    """What comes before attention, and what comes after. All layers have the same code."""
    n, wide, narrow = te.var("n"), c.heads * c.depth, c.kv_heads * c.depth
    x, attended = te.placeholder((n, c.width), name="x"), te.placeholder((n, wide), name="attended")
    normed = norm(c, x, f"{prefix}.input_layernorm")
    qkv = linear(c, normed, form, f"{prefix}.self_attn", q=wide, k=narrow, v=narrow)

    mixed = x + linear(c, attended, form, f"{prefix}.self_attn", o=c.width)
    normed = norm(c, mixed, f"{prefix}.post_attention_layernorm")
    gate, up = topi.split(linear(c, normed, form, f"{prefix}.mlp", gate=c.inner, up=c.inner), 2, 1)
    y = mixed + linear(c, nn.silu(gate) * up, form, f"{prefix}.mlp", down=c.width)
    before, after = te.auto_build(qkv, name="project"), te.auto_build(y, name="feed_forward")
    return before.stripped(), after.stripped()  # so they hold only the packed weights


def rotate(c: Checkpoint, dtype: str) -> Kernel:
    """Head `h` of the keys and of the values, and the queries that read it, turned by position."""
    n, h, half, group = te.var("n"), te.var("h"), c.depth // 2, c.heads // c.kv_heads
    qkv = te.placeholder((n, (c.heads + 2 * c.kv_heads) * c.depth), name="qkv")
    cos, sin = (te.placeholder((n, half), name=name) for name in ("cos", "sin"))

    def heads(first: Any, count: int = 1) -> te.Tensor:
        return te.compute((count, n, c.depth), lambda j, i, d: qkv[i, (first + j) * c.depth + d])

    def turned(x: te.Tensor) -> te.Tensor:
        a, b = x[..., :half], x[..., half:]
        return topi.concatenate([a * cos - b * sin, b * cos + a * sin], -1)

    q, k, v = heads(h * group, group), heads(c.heads + h), heads(c.heads + c.kv_heads + h)
    outputs = [turned(q), turned(k).astype(dtype), v.astype(dtype)]
    return te.auto_build(outputs, [h, qkv, cos, sin, *outputs], name="rotate")


def attention(c: Checkpoint, n: Any, dtype: str, working: str) -> te.Computation:
    """Of the last `n` tokens, over the first `length` of a layer's cache."""
    length, shape = te.size_var("length"), (c.kv_heads, te.var("capacity"), c.depth)
    q = te.placeholder((c.heads, n, c.depth), name="q")
    cache = [te.placeholder(shape, dtype, name) for name in "kv"]
    k, v = (te.compute((c.kv_heads, length, c.depth), x).astype(working) for x in cache)

    def sees(query: Any, key: Any) -> Any:
        age = length - n + query - key
        return te.all(age >= 0, age < c.window) if c.window else age >= 0

    y = nn.scaled_dot_product_attention(q.astype(working), k, v, te.compute((n, length), sees))
    y = y.transpose(1, 0, 2).astype("float32")
    return te.Computation(y, [length, q, *cache, y], "attention")


def table(c: Checkpoint, name: str, form: str) -> list[te.Tensor]:
    """The vectors of all words in panels, and their scales. They have 8 bits in "int4" too.

    Each kernel would pack a copy of its own. Packed here, they serve the embedding and a tied head.
    """
    matrix = c.read(f"{name}.weight", c.vocabulary, c.width)
    parts = [matrix] if form == "float32" else quantizer(c.width, "int8")(matrix)
    padded = (np.pad(x, [(0, -c.vocabulary % PANEL), (0, 0)]) for x in parts)
    return [te.constant(x.reshape(-1, PANEL, x.shape[1]).transpose(0, 2, 1)) for x in padded]


def embed(c: Checkpoint, words: list[te.Tensor]) -> Kernel:
    """Each token's vector, and the cosines and sines of its position."""
    n, past, parts = te.var("n"), te.var("past"), [te.placeholder(x.shape, x.dtype) for x in words]
    ids, speed = te.placeholder((n,), "int32", "ids"), te.constant(c.frequencies, "float32")
    panels = nn.dequantize(*parts, axis=1, block_size=BLOCK) if parts[1:] else parts[0]
    x = te.compute((n, c.width), lambda i, k: panels[ids[i] // PANEL, k, ids[i] % PANEL], "x")
    angles = te.compute((n, c.depth // 2), lambda i, k: (past + i) * speed[k], "angles")
    outputs = [x, topi.cos(angles), topi.sin(angles)]
    return te.auto_build(outputs, [ids, past, *parts, *outputs], name="embed")


def head(c: Checkpoint, words: list[te.Tensor]) -> Kernel:
    """One token's logits, and the likeliest word."""
    x, parts = te.placeholder((1, c.width)), [te.placeholder(y.shape, y.dtype) for y in words]
    normed, k = norm(c, x, "model.norm"), te.reduce_axis((0, BLOCK), "k")

    def of_block(panel: Any, block: Any, word: Any) -> Any:
        d = block * BLOCK + k
        return te.sum(normed[0, d] * parts[0][panel, d, word], k, where=d < c.width)

    if parts[1:]:  # a scale waits for the sum of its block
        panels = (te.compute(parts[1].shape, of_block) * parts[1]).sum(1)
    else:
        panels = nn.matmul(normed, parts[0])
    logits = panels.reshape(-1)[: c.vocabulary]
    outputs = [logits, topi.argmax(logits, 0, keepdims=True)]
    return te.auto_build(outputs, [x, *parts, *outputs], name="head")


def link(c: Checkpoint, form: str, dtype: str) -> Kernel:
    """The step: it appends `tokens` to the `past` ones in the cache, and predicts from the last."""
    n, past, capacity, wanted, i = map(te.size_var, ["n", "past", "capacity", "wanted", "i"])
    tokens, group = te.placeholder((n,), "int32", "tokens"), c.heads // c.kv_heads
    cache = [te.placeholder((c.layers, c.kv_heads, capacity, c.depth), dtype, x) for x in "kv"]
    logits = te.placeholder((wanted, c.vocabulary), name="logits")
    best = te.placeholder((wanted,), "int32", "best")

    def rows(width: int) -> te.Tensor:
        return te.placeholder((n, width))

    def cached(head: Any, start: Any, *shape: Any) -> list[Part]:
        return [Part(x, (*shape, c.depth), (head * capacity + start) * c.depth) for x in cache]

    words, turn = table(c, "model.embed_tokens", form), rotate(c, dtype)
    # One token reads the cache as it is, and for several it pays to widen it first.
    both = attention(c, 1, dtype, dtype), attention(c, te.var("n"), dtype, "float32")
    single, several = te.auto_build_all(both, isolated=True)  # compiling these takes much memory
    x, cos, sin = rows(c.width), rows(c.depth // 2), rows(c.depth // 2)
    steps: list[Any] = [(embed(c, words), [tokens, past, *words, x, cos, sin])]
    for number in range(c.layers):
        project, feed_forward = layer(c, f"model.layers.{number}", form)
        gc.collect()  # frees the definitions, and with them the weights as they were read
        qkv, attended = rows((c.heads + 2 * c.kv_heads) * c.depth), rows(c.heads * c.depth)
        q, first = te.placeholder((c.heads, n, c.depth)), number * c.kv_heads
        new = Part(q, (group, n, c.depth), i * group * n * c.depth), *cached(first + i, past, 1, n)
        seen = cached(first, 0, c.kv_heads, capacity)
        operands = [past + n, q, *seen, (attended, (n, c.heads, c.depth))]
        kept = n if number + 1 < c.layers else wanted  # no later layer needs the other tokens
        last = [Part(z, (kept, z.shape[1]), (n - kept) * z.shape[1]) for z in (x, attended)]
        y = te.placeholder((kept, c.width))
        steps += [
            (project, [x, qkv]),
            Loop(i, c.kv_heads, [(turn, [i, qkv, cos, sin, *new])]),
            If(n < 2, [(single, operands)], [(several, operands)]),
            (feed_forward, [*last, y]),
        ]
        x = y
    if not c.config.get("tie_word_embeddings"):
        words = table(c, "lm_head", form)
    row = Part(x, (1, c.width), i * c.width)
    results = Part(logits, (c.vocabulary,), i * c.vocabulary), Part(best, (1,), i)
    steps.append(Loop(i, wanted, [(head(c, words), [row, *words, *results])]))
    return te.compose(steps, [tokens, past, *cache, logits, best], name="step")


class Context:
    """The keys and values of one sequence so far."""

    def __init__(self, model: "Model") -> None:
        self.model, self.length, c = model, 0, model.checkpoint
        self.cache = np.empty((2, c.layers, c.kv_heads, 0, c.depth), model.cache_dtype)

    def feed(self, tokens: np.ndarray, wanted: int) -> tuple[np.ndarray, np.ndarray]:
        """The logits and the likeliest word after each of the last `wanted` tokens."""
        old, c = self.cache, self.model.checkpoint
        if (end := self.length + len(tokens)) > old.shape[3]:
            self.cache = np.empty((*old.shape[:3], end + end // 4 + 64, c.depth), old.dtype)
            self.cache[..., : self.length, :] = old[..., : self.length, :]
        logits, best = np.empty((wanted, c.vocabulary), "float32"), np.empty(wanted, "int32")
        for start in range(0, len(tokens), CHUNK):
            chunk, first = tokens[start : start + CHUNK], start + wanted - len(tokens)
            own = slice(max(first, 0), max(first + len(chunk), 0))
            self.model.step(chunk, self.length, *self.cache, logits[own], best[own])
            self.length += len(chunk)
        return logits, best


class Model:
    def __init__(self, checkpoint: Checkpoint, form: str) -> None:
        self.checkpoint = checkpoint
        self.cache_dtype = "float32" if form == "float32" else "float16"
        self.step = link(checkpoint, form, self.cache_dtype)
        end = (checkpoint.config | checkpoint.settings("generation_config")).get("eos_token_id")
        self.stop = [end] if isinstance(end, int) else end or []

    def _checked(self, token_ids: Iterable[int]) -> np.ndarray:
        ids, words = np.array(list(token_ids)), self.checkpoint.vocabulary
        if ids.ndim != 1 or ids.dtype.kind not in "iu" or ids.min() < 0 or ids.max() >= words:
            raise te.ArgumentError(f"token_ids must be one or more integers from 0 to {words - 1}.")
        return ids.astype("int32")

    def logits(self, token_ids: Iterable[int]) -> np.ndarray:
        """A row for each token, with the scores of the word after it."""
        tokens = self._checked(token_ids)
        return Context(self).feed(tokens, len(tokens))[0]

    def generate(
        self,
        token_ids: Iterable[int],
        max_tokens: int = 256,
        stop: Iterable[int] | None = None,
        temperature: float = 0,
        seed: int | None = None,
    ) -> Iterator[int]:
        """Yields the tokens that follow, up to one in `stop`: by default, the end of the text."""
        tokens, context = self._checked(token_ids), Context(self)
        ends, random = set(self.stop if stop is None else stop), np.random.default_rng(seed)
        for _ in range(max_tokens):
            logits, tokens = context.feed(tokens, 1)
            if temperature > 0:  # with this noise, the largest is a sample of the softmax
                tokens[0] = np.argmax(logits + temperature * random.gumbel(size=logits.shape))
            if (token := int(tokens[0])) in ends:
                return
            yield token

    @functools.cached_property
    def tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        if not (text := self.checkpoint.text("tokenizer.json")):
            raise te.ArgumentError(f"{self.checkpoint.folder} has no tokenizer.json.")
        found = Tokenizer.from_str(text)
        return found.compile() if hasattr(found, "compile") else found  # from tokenizers 1.0 on

    def prompt(self, text: str) -> list[int]:
        """Its tokens: as a user's message if the model has a chat template."""
        from jinja2.sandbox import SandboxedEnvironment

        settings = self.checkpoint.settings("tokenizer_config")
        template = self.checkpoint.text("chat_template.jinja") or settings.get("chat_template")
        if template:
            names = {x: y.get("content") if isinstance(y, dict) else y for x, y in settings.items()}
            names |= {
                "messages": [{"role": "user", "content": text}],
                "add_generation_prompt": True,
            }
            jinja = SandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
            text = jinja.from_string(template).render(names, strftime_now=time.strftime)
        return self.tokenizer.encode(text, add_special_tokens=not template).ids


def load(name: str | Path, weights: str = "float32") -> Model:
    """Compiles the model in a folder, or that of this name on Hugging Face."""
    check("weights", weights, *FORMS)
    model = Model(Checkpoint(name), weights)
    gc.collect()
    if hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)  # or else glibc keeps what reading and compiling have freed
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description="Answers a prompt.")
    parser.add_argument("prompt")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--weights", choices=FORMS, default="float32")
    parser.add_argument("--max-tokens", type=int, default=256)
    parser.add_argument("--temperature", type=float, default=0)
    options, answer, shown = parser.parse_args(), [], ""
    try:
        model = load(options.model, options.weights)
        prompt = model.prompt(options.prompt)
        for token in model.generate(prompt, options.max_tokens, temperature=options.temperature):
            answer.append(token)
            text = model.tokenizer.decode(answer).rstrip("\ufffd")  # which is half a character
            print(text[len(shown) :], end="", flush=True)
            shown = text
    except te.Error as error:
        parser.error(str(error))
    print()


if __name__ == "__main__":
    main()
