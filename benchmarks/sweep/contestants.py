"""How each contestant runs a piece. All allocate their result, as a user's call does."""

from collections.abc import Callable
from typing import Any

from benchmarks.sweep.pieces import Piece

Run = Callable[[], Any]


def with_te(piece: Piece, threads: int) -> Run:
    import onnx

    import te

    te.runtime.set_num_threads(threads)
    model = te.frontend.onnx.compile(onnx.load_from_string(piece.model), "llvm", progress=False)
    return lambda: model.run(piece.inputs)[0]


def with_onnxruntime(piece: Piece, threads: int) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(piece.model, options, ["CPUExecutionProvider"])
    return lambda: session.run(None, piece.inputs)[0]


def with_openvino(piece: Piece, threads: int) -> Run:
    import openvino

    core = openvino.Core()
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(
        core.read_model(piece.model), "CPU", settings
    ).create_infer_request()
    return lambda: request.infer(piece.inputs, share_inputs=True, share_outputs=True)[0]


CONTESTANTS = {"te": with_te, "ONNX Runtime": with_onnxruntime, "OpenVINO": with_openvino}
