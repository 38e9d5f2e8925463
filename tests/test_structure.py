"""The layout of the source: layers, import cycles, folder sizes and private names."""

import ast
import re
from collections import Counter, defaultdict
from pathlib import Path

import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

import te

ROOT = Path(__file__).parents[1]
# Each folder, and the other folders that it may import.
LAYERS = {
    "te": set(),
    "runtime": {"te"},
    "schedule": {"te"},
    "codegen": {"te", "runtime", "schedule"},
    "autotune": {"te", "runtime", "schedule", "codegen"},
    "graph": {"te"},
    "frontend": {"te", "runtime", "schedule", "codegen", "autotune", "graph"},
}
EXEMPT = {ROOT / "te/__init__.py", ROOT / "te/__main__.py"}


def sources(folder):
    """The files of a folder, without those behind its links."""
    suffixes = (".py", ".ll", ".typed", ".h", ".cpp")
    files = (path for path in (ROOT / folder).rglob("*") if path.suffix in suffixes)
    return sorted(path for path in files if path.resolve() == path)


def imported_layers(text):
    names = []
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    parts = [name.split(".") for name in names]
    assert not any(first in LAYERS and first != "te" for first, *_ in parts)
    return {
        rest[0] if rest and rest[0] in LAYERS else "te" for first, *rest in parts if first == "te"
    }


def test_the_layer_check_sees_each_form_of_import():
    text = "import te.runtime.nd\nfrom te import schedule\ndef f():\n from te.codegen.llvm import x"
    assert imported_layers(text) == {"runtime", "schedule", "codegen"}


@pytest.mark.parametrize("folder", LAYERS)
def test_a_folder_imports_only_those_below_it(folder):
    for path in sources(folder):
        if path.suffix == ".py" and path not in EXEMPT:
            assert imported_layers(path.read_text()) <= LAYERS[folder] | {folder}, path


def private_uses_of_te(text):
    """What a file takes from te, other than by `import te` and its public attributes."""
    public = {"te": te.__all__, "te.tir": te.tir.__all__}
    found = set()
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            found |= {x.name for x in node.names if x.name.startswith("te.")}
            found |= {x.asname for x in node.names if x.name == "te" and x.asname}
        elif isinstance(node, ast.ImportFrom) and (node.module or "").split(".")[0] == "te":
            found.add(node.module)
        elif isinstance(node, ast.Attribute):
            hidden = node.attr.startswith("_") and not node.attr.endswith("__")
            owner = ast.unparse(node.value)
            if (hidden and owner != "self") or node.attr not in public.get(owner, [node.attr]):
                found.add(ast.unparse(node))
    return found


def test_the_check_of_public_names_sees_each_form_of_use():
    text = "import te, te.ir\nfrom te.arith import x\nte.tir.buffer, te.dtypes, te.exp(a.op._axes)"
    expected = {"te.ir", "te.arith", "te.tir.buffer", "te.dtypes", "a.op._axes"}
    assert private_uses_of_te(text) == expected


def test_topi_uses_only_the_public_names_of_te():
    for path in sources("topi"):
        assert not private_uses_of_te(path.read_text()), path


@pytest.mark.parametrize("folder", ["graph", "frontend/onnx"])
def test_the_model_compiler_uses_only_the_public_names_of_te(folder):
    for path in sources(folder):
        found = private_uses_of_te(path.read_text())
        own = "._replace", "._fields", "other._places"  # of named tuples, and of its own class
        found = {x for x in found if not x.endswith(own)}
        assert not {x for x in found if not x.startswith(("te.graph", "te.frontend.onnx"))}


def test_the_onnx_front_end_defines_no_operator():
    for path in sources("frontend/onnx"):
        defines = r"\bimport topi|\b(compute|extern|scan|operator|Operator|elementwise)\("
        assert not re.search(defines, path.read_text()), path


SOURCES = [path for folder in [*LAYERS, "topi"] for path in sources(folder)]
TREES = {path: ast.parse(path.read_text()) for path in SOURCES if path.suffix == ".py"}


def module_name(path):
    parts = [x for x in path.relative_to(ROOT).with_suffix("").parts if x != "__init__"]
    return ".".join(parts if parts[0] in ("te", "topi") else ["te", *parts])


def import_cycles(trees):
    """The sets of modules that import each other, inside functions and for typing too."""
    numbers = {name: number for number, name in enumerate(trees)}
    edges = []
    for name, tree in trees.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                owner = getattr(node, "module", None)
                for alias in node.names:
                    full = f"{owner}.{alias.name}" if owner else alias.name
                    imported = full if full in numbers else owner
                    if imported in numbers and imported != "te":  # which only lists the API
                        edges.append((numbers[name], numbers[imported]))
    graph = coo_array(([1] * len(edges), tuple(zip(*edges, strict=True))), (len(trees),) * 2)
    groups = defaultdict(set)
    for name, label in zip(trees, connected_components(graph, connection="strong")[1], strict=True):
        groups[label].add(name)
    return [group for group in groups.values() if len(group) > 1]


def test_the_cycle_check_sees_each_form_of_import():
    texts = {"p.a": "import p.b", "p.b": "def f():\n from p import c", "p.c": "from p.a import x"}
    trees = {name: ast.parse(text) for name, text in {**texts, "p.d": "import p.a"}.items()}
    assert import_cycles(trees) == [set(texts)]


def test_no_import_cycle_has_more_than_four_files():
    cycles = import_cycles({module_name(path): tree for path, tree in TREES.items()})
    assert not [cycle for cycle in cycles if len(cycle) > 4]


def test_no_folder_has_more_than_twenty_files():
    counts = Counter(path.parent for path in SOURCES if path.name != "__init__.py")
    assert not {folder: count for folder, count in counts.items() if count > 20}


def package_of(module):
    """A layer, or one of the front ends."""
    parts = module.split(".")
    if parts[0] != "te" or len(parts) == 1 or parts[1] not in LAYERS:
        return parts[0]
    return ".".join(parts[1:3]) if parts[1] == "frontend" else parts[1]


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def defined_names(trees):
    names = set()
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            names.add(node.attr)
    return names


def foreign_private_names(package, trees):
    """The private names that a package uses and does not define."""
    own = defined_names(trees) | {"_replace", "_fields", "_asdict", "_make"}  # of named tuples
    found = set()
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.Attribute) and is_private(node.attr) and node.attr not in own:
            found.add(node.attr)
        elif isinstance(node, ast.ImportFrom) and package_of(node.module) != package:
            found |= {alias.name for alias in node.names if is_private(alias.name)}
    return found


def test_the_check_of_private_names_sees_each_form_of_use():
    text = "from te.schedule.x import _a\nfrom te.codegen.y import _b\nx._c = x._c + x._d"
    assert foreign_private_names("codegen", [ast.parse(text)]) == {"_a", "_d"}


def test_no_package_uses_the_private_names_of_another():
    packages = defaultdict(list)
    for path, tree in TREES.items():
        packages[package_of(module_name(path))].append(tree)
    ours = defined_names(TREES.values())  # the others are those of Python and PyTorch
    found = {name: foreign_private_names(name, trees) & ours for name, trees in packages.items()}
    found["frontend.torch"] -= {"_check", "_schema"}  # PyTorch has these names too
    found["te"] -= {"_lock"}  # and `functools.cached_property` this one
    assert not {name: names for name, names in found.items() if names}


@pytest.mark.parametrize("folder", ["topi", "graph", "frontend/onnx"])
def test_libraries_use_only_the_documented_attributes_of_te(folder):
    schedule = te.create_schedule((te.placeholder((1,)) + 1).op)
    things = schedule, schedule.stages[-1], schedule.outputs[0], te.Target("llvm")
    documented = set(re.findall(r"\w+", " ".join(x.read_text() for x in ROOT.glob("docs/*.md"))))
    trees = [tree for path, tree in TREES.items() if path.is_relative_to(ROOT / folder)]
    internal = {name for x in things for name in dir(x) if not name.endswith("__")}
    internal -= documented | defined_names(trees)
    nodes = (node for tree in trees for node in ast.walk(tree))
    assert internal
    assert not internal & {node.attr for node in nodes if isinstance(node, ast.Attribute)}
