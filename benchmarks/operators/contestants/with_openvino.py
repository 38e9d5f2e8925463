"""OpenVINO in float32, tuned for latency, on inputs and an output that it shares with NumPy."""

import openvino

from benchmarks.operators.arrays import Array
from benchmarks.operators.contestants import Entry
from benchmarks.operators.onnx_form import as_onnx
from benchmarks.operators.workloads import Workload


def prepare(workload: Workload, operands: list[Array], result: Array, threads: int) -> Entry:
    model, inputs = as_onnx(workload, operands, result)
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",  # it would pick bfloat16 on a CPU that has that
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_HYPER_THREADING": True,  # or it may use fewer threads than the others
    }
    core = openvino.Core()
    compiled = core.compile_model(core.read_model(model.SerializeToString()), "CPU", settings)
    request = compiled.create_infer_request()
    for name, array in inputs.items():
        request.set_tensor(name, openvino.Tensor(array, shared_memory=True))
    request.set_output_tensor(openvino.Tensor(result, shared_memory=True))
    return Entry(lambda: request.infer(share_outputs=True))
