"""ONNX Runtime with every graph optimization, on bound inputs and outputs."""

import functools

import numpy as np
import onnxruntime

from benchmarks.operators import workloads
from benchmarks.operators.arrays import Array
from benchmarks.operators.contestants import Entry
from benchmarks.operators.onnx_form import as_onnx


def prepare(
    workload: workloads.Workload, operands: list[Array], result: Array, threads: int
) -> Entry:
    model, inputs = as_onnx(workload, operands, result)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    binding = session.io_binding()
    for name, array in inputs.items():
        binding.bind_cpu_input(name, array)
    output = model.graph.output[0].name
    binding.bind_output(output, "cpu", 0, np.float32, result.shape, result.ctypes.data)
    return Entry(functools.partial(session.run_with_iobinding, binding))
