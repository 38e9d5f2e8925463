import numpy as np
import pytest

import te
from te.frontend import cli
from te.frontend.cli import matmul
from tests.support import guarded


def test_the_demo_checks_each_step_and_shows_numpy(capsys):
    assert cli.main(["demo", "--size", "50"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert sum(line.endswith(" ok") for line in lines) == 4 + (te.runtime.num_threads() > 1)
    assert any(line.startswith("NumPy") for line in lines)


def test_the_demo_fails_on_a_wrong_result(capsys, monkeypatch):
    monkeypatch.setattr(te, "sum", te.max)
    assert cli.main(["demo", "--size", "8"]) == 1
    assert "WRONG" in capsys.readouterr().out


@pytest.mark.parametrize("arguments", [[], ["demo", "--size", "0"], ["demo", "--size", "x"]])
def test_bad_arguments_show_the_usage(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(arguments)
    assert "usage: python -m te" in capsys.readouterr().err


SHAPES = [(1, 1, 1), (5, 3, 0), (0, 7, 2), (6, 16, 4), (13, 1100, 7), (97, 83, 1031), (200, 9, 513)]


@pytest.mark.sweep
@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("symbolic", [False, True])
def test_the_packed_schedule_is_right_on_any_shape(threads, symbolic):
    def build(*sizes):
        return te.build(matmul.packed(matmul.declare(*sizes), te.Target(), threads))

    random = np.random.default_rng(0)
    for_any_shape = build(*map(te.var, "MNK")) if symbolic else None
    for rows, columns, depth in SHAPES:
        kernel = for_any_shape if symbolic else build(rows, columns, depth)
        a = guarded(random.integers(-9, 10, (rows, depth)).astype("float32"))
        b = guarded(random.integers(-9, 10, (depth, columns)).astype("float32"))
        c = guarded(np.full((rows, columns), np.nan, "float32"))
        kernel(a, b, c)
        np.testing.assert_array_equal(c, a @ b)
