"""The back end of `torch.compile`, and the compiler of `torch.export`'s programs.

AOTAutograd gives functional graphs of ATen operators (`backend.py`, `decompositions.py`).
`partition.py` cuts one into the parts that we translate and the nodes that PyTorch runs.
`translation.py` makes a part into a graph of `te.graph`, through `converters/`, and `parts.py`
compiles and calls that. `weights.py` notices when a packed weight has changed.
"""
