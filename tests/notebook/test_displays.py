import re
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import te
from tests.notebook import examples
from tests.notebook.examples import HOSTILE

pytestmark = pytest.mark.filterwarnings("error:te cannot draw")


def parsed(thing):
    """The display as a tree, which fails if it is not well formed."""
    return ElementTree.fromstring(thing._repr_html_().replace("<details open", "<details"))


def text_of(thing):
    return "".join(parsed(thing).itertext())


def test_a_tensor_shows_its_formula_dtype_and_shape():
    latex = examples.matmul(te.var("n"))._repr_latex_()
    assert r"C_{i,\,j} = \sum_{k=0}^{n - 1} A_{i,\,k} \cdot B_{k,\,j}" in latex
    assert r"\mathtt{float32}\left[n \times n\right]" in latex


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (lambda x, y: x - x, "X_{i} - X_{i}"),
        (lambda x, y: x - (y + x), r"X_{i} - \left(Y_{i} + X_{i}\right)"),
        (lambda x, y: x / x, r"\frac{X_{i}}{X_{i}}"),
        (lambda x, y: te.sqrt(x + y) * 0.1, r"\sqrt{X_{i} + Y_{i}} \cdot 0.1"),
        (lambda x, y: te.power(x + y, y), r"{\left(X_{i} + Y_{i}\right)}^{Y_{i}}"),
        (lambda x, y: te.if_then_else(x < y, x, 1e-9), r"X_{i} \lt Y_{i} \\ 1 \cdot 10^{-9}"),
    ],
)
def test_a_formula_is_shown_as_it_was_written(body, expected):
    X, Y = te.placeholder((4,), name="X"), te.placeholder((4,), name="Y")
    assert expected in te.compute((4,), lambda i: body(X[i], Y[i]))._repr_latex_()


def test_a_heavily_shared_formula_shows_only_its_inputs():
    X = te.placeholder((4,), name="X")

    def body(i):
        value = X[i]
        for _ in range(200):
            value = value * value + value
        return value

    assert r"= f\left(X\right)" in te.compute((4,), body)._repr_latex_()


def test_names_stay_text_in_latex():
    latex = examples.hostile()._repr_latex_()[1:-1]
    assert r"\&\${\backslash}frac\{a\}\_\{b\}\$\%\#" in latex
    assert not re.search(r"[<>]|(?<!\\)[$%#&]", latex)


def test_names_stay_text_in_html_and_svg():
    s = te.create_schedule(examples.hostile())
    kernel = te.build(s, name=HOSTILE)
    a = np.ones((8, 8), "float32")
    for thing in s, kernel, te.explain(s), te.compare({HOSTILE: kernel}, a):
        assert HOSTILE in text_of(thing)
        assert not [x for x in parsed(thing).iter() if x.tag.endswith(("img", "script"))]


def test_a_schedule_shows_each_stage_under_the_loop_it_is_attached_to():
    Blur, E = examples.blur()
    s = te.create_schedule(Blur)
    s[E].compute_at(s[Blur], Blur.op.axis[0])
    s[Blur].split(Blur.op.axis[0], 8)  # which moves the attachment to the inner loop
    labels = {x.text: x for x in parsed(s).iter() if x.tag.endswith("text")}
    left = {name: float(labels[name].get("x")) for name in ("i.outer", "i.inner", "E")}
    assert left["i.outer"] < left["i.inner"] < left["E"]
    assert float(labels["E"].get("y")) > float(labels["Blur"].get("y"))
    assert str(te.lower(s)) in text_of(s)


def test_stages_of_one_name_are_numbered():
    A = te.placeholder((te.var("n") + 2,), name="A")
    labels = [x.text for x in parsed(te.create_schedule(A + 1 + 2 + 3)).iterfind(".//{*}text")]
    expected = ["T_add", "T_add #2", "reads T_add", "T_add #3", "reads T_add #2"]
    assert [label for label in labels if "T_add" in label] == expected
    assert r"\left[n + 2\right]" in A._repr_latex_()


def test_a_refused_schedule_shows_the_reason():
    C = examples.matmul(te.var("n"))
    s = te.create_schedule(C)
    s[C].unroll(C.op.axis[0])
    assert "This schedule is refused. ScheduleError: C.unroll(i)" in text_of(s)


def test_a_long_pipeline_is_summarised():
    s = te.create_schedule(examples.chain(1000))
    assert "and 976 more stages" in text_of(s)
    assert len(s._repr_html_()) < 50_000
    assert len(repr(s)) < 100


@pytest.mark.parametrize(
    ("target", "source"), [("llvm", "define"), ("cuda", "__global__"), ("interpret", "range(")]
)
def test_a_kernel_shows_its_signature_and_source(target, source):
    text = text_of(te.build(te.create_schedule(examples.row_sums()), target=target))
    assert "Rowsoutputfloat32[64]" in text
    assert source in text


def test_importing_te_loads_nothing_of_the_displays():
    script = "import sys, te; print([x for x in sys.modules if 'notebook' in x or x == 'IPython'])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
