import numpy as np
import pytest

import te
from benchmarks.sweep import contestants, pieces


@pytest.mark.sweep(cases=3)
@pytest.mark.parametrize("kind", list(pieces.KINDS))
def test_each_kind_of_piece_agrees_with_onnx_runtime(kind):
    piece = pieces.draw(kind, 100)
    assert piece.model == pieces.draw(kind, 100).model != pieces.draw(kind, 101).model
    threads = te.runtime.num_threads()
    found, expected = (
        f(piece, threads)() for f in (contestants.with_te, contestants.with_onnxruntime)
    )
    assert np.linalg.norm(found - expected) <= 1e-4 * np.linalg.norm(expected)
