"""tutorials/llama.py beside llama.cpp: python -m benchmarks.llama [forms]

Each contestant has its own process, and they take turns at a prompt and the tokens after it.
llama.cpp runs with and without its flash attention, and the faster counts. It must have been built
for this CPU, as `pip install llama-cpp-python` does. Perplexity is over windows of 512 tokens.
"""

import argparse
import contextlib
import ctypes
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil

import te
from benchmarks.operators.worker import wait_until_idle
from tutorials import llama

PROMPT, GENERATED, WINDOW = 256, 64, 512


class Contestant(NamedTuple):
    generate: Callable[[list[int]], Iterator[int]]
    logits: Callable[[list[int]], np.ndarray]
    weight_bytes: int = 0
    cache_bytes: int = 0  # of one token


class Turn(NamedTuple):
    prompt: float  # tokens a second
    generating: float
    resident_bytes: int


def with_te(folder: Path, form: str) -> Contestant:
    model = llama.load(folder, form)
    c, itemsize = model.checkpoint, np.dtype(model.cache_dtype).itemsize
    return Contestant(
        lambda prompt: model.generate(prompt, GENERATED + 1, stop=()),
        model.logits,
        sum(array.nbytes for array in model.step.program.constants),
        2 * c.layers * c.kv_heads * c.depth * itemsize,
    )


def with_llama_cpp(path: Path, flash: bool) -> Contestant:
    import llama_cpp

    threads = te.runtime.num_threads()
    options = {"n_threads": threads, "n_threads_batch": threads, "flash_attn": flash}
    model = llama_cpp.Llama(str(path), n_ctx=WINDOW, verbose=False, **options)

    def generate(tokens: list[int]) -> Iterator[int]:
        model.reset()
        while True:
            model.eval(tokens)
            last = llama_cpp.llama_get_logits_ith(model.ctx, -1)
            yield (token := int(np.ctypeslib.as_array(last, (model.n_vocab(),)).argmax()))
            tokens = [token]

    def logits(tokens: list[int]) -> np.ndarray:
        scorer = llama_cpp.Llama(str(path), n_ctx=WINDOW, verbose=False, logits_all=True, **options)
        scorer.eval(tokens)
        return scorer.scores[: len(tokens)]

    return Contestant(generate, logits)


def write_gguf(c: llama.Checkpoint, path: Path) -> None:
    """In float32, and without a tokenizer."""
    import gguf

    llama.check("model_type", c.config["model_type"], "llama")
    llama.check("rope_scaling", c.config.get("rope_scaling"), None)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(c.config["max_position_embeddings"])
    writer.add_embedding_length(c.width)
    writer.add_feed_forward_length(c.inner)
    writer.add_block_count(c.layers)
    writer.add_head_count(c.heads)
    writer.add_head_count_kv(c.kv_heads)
    writer.add_key_length(c.depth)
    writer.add_value_length(c.depth)
    writer.add_rope_freq_base(c.config["rope_theta"])
    writer.add_layer_norm_rms_eps(c.config["rms_norm_eps"])
    writer.add_vocab_size(c.vocabulary)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, c.layers)
    for name, file in c.files.items():
        with llama.safe_open(file, "numpy") as opened:
            array = opened.get_tensor(name).astype("float32")
        if "q_proj" in name or "k_proj" in name:  # it turns neighbours, not halves
            array = array.reshape(-1, 2, c.depth // 2, *array.shape[1:]).swapaxes(1, 2)
            array = array.reshape(-1, *array.shape[3:])
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantized(source: Path, form: str) -> Path:
    import llama_cpp

    if form == "float32":
        return source
    path, options = source.with_stem(form), llama_cpp.llama_model_quantize_default_params()
    kinds = {"int8": llama_cpp.LLAMA_FTYPE_MOSTLY_Q8_0, "int4": llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0}
    options.ftype = kinds[form]
    llama_cpp._logger.set_verbose(False)
    if llama_cpp.llama_model_quantize(bytes(source), bytes(path), ctypes.byref(options)):
        raise SystemExit(f"llama.cpp cannot quantize the model to {form}.")
    return path


def take_turn(contestant: Contestant, prompt: list[int]) -> Turn:
    tokens, start = contestant.generate(prompt), time.perf_counter()
    next(tokens)
    first = time.perf_counter()
    for _ in range(GENERATED):
        next(tokens)
    rates = len(prompt) / (first - start), GENERATED / (time.perf_counter() - first)
    return Turn(*rates, psutil.Process().memory_info().rss)


def perplexity(contestant: Contestant, windows: list[list[int]]) -> float:
    losses = []
    for tokens in windows:
        rows = contestant.logits(tokens)[:-1]
        rows = rows - rows.max(1, keepdims=True)
        losses.append(np.log(np.exp(rows).sum(1)) - rows[np.arange(len(rows)), tokens[1:]])
    return float(np.exp(np.mean(losses)))


def sizes(contestant: Contestant) -> tuple[int, int]:
    return contestant.weight_bytes, contestant.cache_bytes


def logits_of(contestant: Contestant, tokens: list[int]) -> np.ndarray:
    return contestant.logits(tokens)


def serve(prepare: Callable[..., Contestant], arguments: tuple[Any, ...], pipe: Connection) -> None:
    """Answers first with the seconds of loading, and then calls the functions that it is sent."""
    start = time.perf_counter()
    contestant = prepare(*arguments)
    pipe.send(time.perf_counter() - start)
    with contextlib.suppress(EOFError):
        while True:
            function, *rest = pipe.recv()
            answer = function(contestant, *rest)
            wait_until_idle()
            pipe.send(answer)


class Process:
    def __init__(self, prepare: Callable[..., Contestant], *arguments: Any) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        context.Process(target=serve, args=(prepare, arguments, theirs)).start()
        theirs.close()
        self.load_seconds = self.pipe.recv()

    def __call__(self, *request: Any) -> Any:
        self.pipe.send(request)
        return self.pipe.recv()

    def close(self) -> None:
        self.pipe.close()


def read_bandwidth() -> float:
    """Bytes a second, of a sum on all threads over an array that no cache holds."""
    array = np.ones((256, 1 << 20), "int32")
    X, k = te.placeholder(array.shape, "int32"), te.reduce_axis((0, array.shape[1]))
    kernel = te.auto_build(te.compute((len(array),), lambda i: te.sum(X[i, k], k)))
    return array.nbytes / min(kernel.benchmark(array).min for _ in range(3))


def difference_from_transformers(folder: Path, ours: Process, tokens: list[int]) -> float:
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, use_kernels=False)
    with torch.no_grad():
        expected = model(torch.tensor([tokens])).logits[0].numpy()
    return float(np.abs(ours(logits_of, tokens) - expected).max())


def race(form: str, folder: Path, gguf: Path, tokens: list[int], options: Any) -> list[str]:
    """The cells of a form's column."""
    windows = np.reshape(tokens[: options.windows * WINDOW], (-1, WINDOW)).tolist()
    with contextlib.ExitStack() as stack:

        def started(*arguments: Any) -> Process:
            return stack.enter_context(contextlib.closing(Process(*arguments)))

        cold, ours = started(with_te, folder, form), started(with_te, folder, form)
        first = cold(take_turn, tokens[:PROMPT])
        cold.close()
        path = quantized(gguf, form)
        everyone = ours, started(with_llama_cpp, path, False), started(with_llama_cpp, path, True)
        turns = [
            [x(take_turn, tokens[:PROMPT]) for x in everyone] for _ in range(options.turns + 1)
        ]
        own, *others = (
            Turn(*map(statistics.median, zip(*x, strict=True)))
            for x in zip(*turns[1:], strict=True)
        )
        prompt, generating = max(x.prompt for x in others), max(x.generating for x in others)
        weights, cached = ours(sizes)
        share = own.generating * (weights + cached * (PROMPT + GENERATED / 2)) / read_bandwidth()
        cache = cached * (PROMPT + GENERATED)
        rest = [(x.resident_bytes - weights - cache) / 1e6 for x in (own, first)]
        scores = [x(perplexity, windows) if windows else np.nan for x in everyone[:2]]
        error = difference_from_transformers(folder, ours, tokens[:64]) if form == "float32" else ""
    return [
        f"{own.prompt:.0f} / {prompt:.0f} = {own.prompt / prompt:.2f}",
        f"{own.generating:.0f} / {generating:.0f} = {own.generating / generating:.2f}",
        f"{share:.0%}",
        f"{scores[0]:.2f} / {scores[1]:.2f} = {scores[0] / scores[1]:.3f}",
        error and f"{error:.0e}",
        f"{weights / 1e6:.0f} + {cache / 1e6:.0f} + {rest[0]:.0f} ({rest[1]:.0f})",
        f"{ours.load_seconds:.0f} ({cold.load_seconds:.0f})",
    ]


ROWS = [
    f"A prompt of {PROMPT}, tokens a second: te / llama.cpp",
    f"Generating {GENERATED} more: te / llama.cpp",
    "Share of the memory's bandwidth while generating",
    "Perplexity: te / llama.cpp",
    "Largest difference from the logits of `transformers`",
    "Resident MB: weights + cache + the rest (in the run that compiles)",
    "Loading, s (in the run that compiles)",
]


def main() -> None:
    from pydoc_data.topics import topics

    from transformers import AutoTokenizer

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("forms", nargs="*", default=llama.FORMS, help=", ".join(llama.FORMS))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--text", type=Path, help="by default, Python's language reference")
    parser.add_argument("--windows", type=int, default=8)
    parser.add_argument("--turns", type=int, default=5)
    options = parser.parse_args()
    if not set(options.forms) <= set(llama.FORMS) or options.turns < 1 or options.windows < 0:
        parser.error("it needs known forms and a turn")
    c = llama.Checkpoint(options.model)
    text = options.text.read_text("utf-8") if options.text else "\n".join(topics.values())
    tokens = AutoTokenizer.from_pretrained(c.folder)(text, verbose=False).input_ids
    if len(tokens) < max(options.windows * WINDOW, PROMPT):
        parser.error(f"the text has only {len(tokens)} tokens")
    with tempfile.TemporaryDirectory() as scratch:
        write_gguf(c, gguf := Path(scratch, "float32.gguf"))
        columns = []
        for form in options.forms:
            os.environ["TE_CACHE_DIR"] = str(Path(scratch, form))
            columns.append(race(form, c.folder, gguf, tokens, options))
    print(f"| | {' | '.join(options.forms)} |\n{'|---' * (len(columns) + 1)}|")
    for cells in zip(ROWS, *columns, strict=True):
        print(f"| {' | '.join(cells)} |")
    print(f"\nMemory is read at {read_bandwidth() / 1e9:.0f} GB/s.")


if __name__ == "__main__":
    main()
