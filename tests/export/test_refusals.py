"""Files that cannot be loaded, and kernels that cannot be stored."""

import pickle

import pytest

import te
from te.runtime.export import elf, features, records
from te.targets import hardware
from tests.export import kernels
from tests.export.kernels import WEIGHTS, run


def refusal(path, content=None):
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(te.Error) as caught:
        te.load_module(path)
    assert str(path) in str(caught.value) and not isinstance(caught.value, te.InternalError)
    return str(caught.value)


def test_missing_and_foreign_files(tmp_path):
    assert "No such file" in refusal(tmp_path / "absent.so")
    assert "Is a directory" in refusal(tmp_path)
    for content in b"", b"some text" * 100:
        assert "is not a file that export_library" in refusal(tmp_path / "x.so", content)
        assert "is not a .ptx file" in refusal(tmp_path / "x.ptx", content)
    (tmp_path / "other.c").write_text("int f(void) { return 1; }")
    run("cc", "-shared", "other.c", "-o", "other.so", cwd=tmp_path)
    assert "holds no kernel of te" in refusal(tmp_path / "other.so")
    with pytest.raises(te.ArgumentError, match="Expected the path of a file, got None"):
        te.load_module(None)


def test_truncated_files(lookup, library, tmp_path):
    lookup.save(tmp_path / "x.o")
    lookup.export_library(tmp_path / "x.tar")
    for content in library.read_bytes(), (tmp_path / "x.o").read_bytes():
        for size in *range(1, len(content), 397), len(content) - 1:
            assert "truncated" in refusal(tmp_path / "cut", content[:size])
    assert "truncated" in refusal(tmp_path / "cut", (tmp_path / "x.tar").read_bytes()[:3000])


def test_a_changed_byte_is_noticed_wherever_the_loader_would_see_it(library, tmp_path):
    content = library.read_bytes()
    mapped = [position for part in elf.read(content).loaded for position in part]
    for position in {*range(64), *mapped[::23]} - {*range(58, 64)}:
        damaged = bytearray(content)
        damaged[position] ^= 0x10
        assert refusal(tmp_path / "x.so", damaged)


def test_a_newer_format(library, tmp_path):
    newer = library.read_bytes().replace(b"tekernel\x02", b"tekernel\x03")
    assert "format version 3, and this release of te reads up to version 2" in refusal(
        tmp_path / "x.so", newer
    )


@pytest.mark.parametrize(
    ("metadata", "words"), [({"kind": "tpu"}, "a later release"), ({"kind": "cuda"}, "malformed")]
)
def test_metadata_that_is_not_understood(tmp_path, metadata, words):
    (tmp_path / "record").write_bytes(records.pack(metadata, records.Payload()))
    (tmp_path / "x.s").write_text('.section te_kernels, "a"\n.incbin "record"\n')
    run("cc", "-c", "x.s", cwd=tmp_path)
    assert words in refusal(tmp_path / "x.o")


def test_another_architecture(tmp_path, monkeypatch):
    kernel = kernels.lookup("llvm -mtriple=aarch64-linux-gnu")
    monkeypatch.setenv("PATH", "")
    kernel.save(tmp_path / "x.o")
    assert "was built for aarch64-linux-gnu" in refusal(tmp_path / "x.o")
    with pytest.raises(te.Error, match="tried aarch64-linux-gnu-gcc"):
        kernel.export_library(tmp_path / "x.so")
    with pytest.raises(te.Error, match="for Linux only"):
        kernels.add(1, "llvm -mtriple=arm64-apple-darwin").save(tmp_path / "x.o")


def test_the_library_finds_the_same_features_missing_as_llvm(tmp_path):
    known = set(hardware._X86_FEATURES) & set(hardware.binding().get_host_cpu_features())
    wanted = ",".join(f"+{name}" for name in sorted(known))
    kernels.add(1, f"llvm -mcpu=x86-64 -mattr={wanted}").export_library(tmp_path / "x.so")
    named = refusal(tmp_path / "x.so").partition("lacks: ")[2].partition(". ")[0].split(", ")
    assert set(named) == known - te.Target("llvm").processor.features
    assert features.check("aarch64", hardware._ARM_FEATURES).count("@has_feature") == len(
        hardware._ARM_FEATURES
    )


def test_a_failed_export_leaves_the_old_files(tmp_path, monkeypatch):
    kernels.add(1).export_library(path := tmp_path / "add.so")
    before = {each: each.read_bytes() for each in tmp_path.iterdir()}
    kernel = kernels.add(2, name="other")
    with pytest.raises(te.Error, match=r"(?s)failed:.*no_such_library"):
        kernel.export_library(path, options=["-lno_such_library"])
    with pytest.raises(te.Error, match="wrote nothing"):
        kernel.export_library(path, lambda output, objects: None)
    with pytest.raises(te.ArgumentError, match="takes cc= and options=, not flags="):
        kernel.export_library(path, flags="-g")
    with pytest.raises(te.Error, match=r"Cannot write .*No such file"):
        kernel.export_library(tmp_path / "absent" / "add.so")
    with pytest.raises(te.ArgumentError, match=r"save writes \.o, \.ll, \.s"):
        kernel.save(path)
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    with pytest.raises(te.Error, match="needs a C compiler to link it, and none was found"):
        kernel.export_library(path)
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == before


def test_a_header_of_the_user_is_not_replaced(lookup, tmp_path):
    (tmp_path / "x.h").write_text("int mine;")
    with pytest.raises(te.Error, match=r"would replace .*x\.h"):
        lookup.export_library(tmp_path / "x.so")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["int mine;"]


def test_an_interpreted_kernel_has_nothing_to_store(tmp_path):
    kernel = kernels.add(1, "interpret")
    for store, name in (kernel.export_library, "x.so"), (kernel.save, "x.o"):
        with pytest.raises(te.Error, match="add is interpreted"):
            store(tmp_path / name)
    with pytest.raises(te.Error, match="add is interpreted"):
        pickle.dumps(kernel)


def test_a_kernel_with_a_callback_is_pickled_but_not_exported(tmp_path):
    te.register_func("export.copy", lambda source, out: source.copyto(out), override=True)
    A = te.placeholder((4,))
    B = te.extern((4,), [A], lambda ins, outs: te.tir.call_packed("export.copy", *ins, *outs))
    kernel = te.build(te.create_schedule(B.op))
    with pytest.raises(te.Error, match=r"calls the Python function 'export\.copy'"):
        kernel.export_library(tmp_path / "x.so")
    assert pickle.loads(pickle.dumps(kernel))(WEIGHTS).tolist() == WEIGHTS.tolist()


def test_a_loaded_kernel_has_no_source(library, tmp_path):
    loaded = te.load_module(library)
    with pytest.raises(te.Error, match="holds no source"):
        loaded.get_source()
    with pytest.raises(te.Error, match="only export_library"):
        loaded.save(tmp_path / "x.o")
