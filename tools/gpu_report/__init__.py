"""One bounded run that checks and measures the CUDA path: python -m tools.gpu_report

`parts/` has the checks. `runner.py` hands them to processes (`process.py`, `worker.py`), and
`report.py` writes down what they find. Only those processes touch the GPU.
"""
