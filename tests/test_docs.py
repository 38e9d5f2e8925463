"""The manual: its examples run, its links resolve, and what is generated is up to date."""

import re
from xml.etree import ElementTree

import pytest

from tests.test_project import python
from tests.test_structure import ROOT
from tools import reference, speed_plot

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LINKED = [*PAGES, ROOT / "CHANGELOG.md", ROOT / "tutorials/README.md"]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)


def anchors(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_of_a_page_run(page, tmp_path):
    script = tmp_path / "examples.py"
    script.write_text("\n".join(examples(page)))
    start = f"import os, runpy, sys; sys.path[0] = os.getcwd(); os.chdir({str(tmp_path)!r})"
    python("-c", f"{start}; runpy.run_path({str(script)!r})")


def test_links_and_their_anchors_resolve():
    broken = []
    for page in [*LINKED, *ROOT.glob("tutorials/*.ipynb")]:
        text = re.sub(r"`.*?`", "", prose(page))
        for path, anchor in re.findall(
            r"\]\(([\w./-]*\.\w+|[\w./-]+/|(?=#))(?:#([\w-]+))?\)", text
        ):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"\((docs/[\w-]+\.md)\)", prose(PAGES[0]).split("## Documentation")[1])
    assert sorted(ROOT / path for path in listed) == PAGES[1:]


def test_the_source_files_that_pages_name_exist():
    pattern = (
        r"`((?:te|topi|schedule|codegen|runtime|graph|frontend|tests|tools|benchmarks)/[\w./]+)`"
    )
    named = {path for page in PAGES for path in re.findall(pattern, prose(page))}
    assert named and [path for path in named if not (ROOT / path).exists()] == []


def test_every_public_name_is_on_a_written_page():
    text = " ".join(page.read_text() for page in PAGES if page != reference.PATH)
    modules = reference.public_modules()
    del modules["te.frontend.onnx.backend"]  # ONNX specifies its names
    names = {name for module in modules.values() for name in module.__all__}
    assert names - set(re.findall(r"\w+", text)) == set()


@pytest.mark.parametrize("tool", [reference, speed_plot], ids=lambda tool: tool.PATH.name)
def test_a_generated_file_is_up_to_date(tool):
    if tool.PATH.read_text() != tool.generate():
        pytest.fail(f"{tool.PATH.name} is stale. Run `make docs`.")


def test_the_plot_draws_speeds_as_shares_of_the_fastest(tmp_path, monkeypatch):
    table = "| Work | NumPy | PyTorch, ms | te, ms | ratio |\n|---|\n| a < b | 1 |  | 4 | 0.25 |\n"
    sections = (f"## {name}\n\nText.\n\n{table}" for each in speed_plot.COLUMNS for name in each)
    (tmp_path / "performance.md").write_text("\n".join(sections))
    monkeypatch.setattr(speed_plot, "DOCS", tmp_path)
    picture = ElementTree.fromstring(speed_plot.generate())
    bar, marker = picture.findall("{*}rect")[-1], picture.findall("{*}path[@transform]")[-1]
    fastest = float(re.split("[( ]", marker.get("transform"))[1]) - float(bar.get("x"))
    assert float(bar.get("width")) / fastest == pytest.approx(0.25, abs=0.001)
