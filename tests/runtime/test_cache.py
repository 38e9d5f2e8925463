import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from te.runtime import cache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_round_trip(folder):
    assert cache.load("../key") is None
    cache.store("../key", {"sizes": [1, 2], "name": "é"}, b"\0code")
    assert cache.load("../key") == ({"sizes": [1, 2], "name": "é"}, b"\0code")
    assert (cache.directory(), len(files(folder))) == (folder, 1)
    assert folder.stat().st_mode & 0o077 == 0


def test_the_default_directory_is_the_users_cache(monkeypatch):
    monkeypatch.delenv("TE_CACHE_DIR")
    assert cache.directory().is_absolute()
    assert cache.directory().name == "te"


def test_keys_tell_parts_apart():
    parts = [("ab",), ("a", "b"), ("ab", ""), ("", "ab"), ("1:a1:b",), ("\ud800",)]
    assert len({cache.make_key(*each) for each in parts}) == len(parts)


def test_any_damage_is_a_miss_and_can_be_repaired(folder):
    cache.store("key", {"a": 1}, b"code")
    (path,) = files(folder)
    whole = path.read_bytes()
    for i in range(len(whole)):
        for damaged in whole[:i], whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :]:
            path.write_bytes(damaged)
            assert cache.load("key") is None
    cache.store("key", {"a": 1}, b"code")
    assert cache.load("key") == ({"a": 1}, b"code")


def test_an_entry_of_a_newer_format_is_a_miss(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(cache, "FORMAT_VERSION", cache.FORMAT_VERSION + 1)
        cache.store("key", {}, b"")
    assert cache.load("key") is None


def test_an_unusable_directory_is_only_a_miss(folder):
    folder.write_text("a file is in the way")
    cache.store("key", {}, b"code")
    assert cache.load("key") is None


def test_readers_never_see_half_an_entry(folder):
    cache.store("key", {"byte": 0}, bytes(100_000))

    def write_and_read(byte):
        cache.store("key", {"byte": byte}, bytes([byte]) * 100_000)
        metadata, payload = cache.load("key")
        return payload == bytes([metadata["byte"]]) * 100_000

    with ThreadPoolExecutor(8) as executor:
        assert all(executor.map(write_and_read, range(64)))
    assert len(files(folder)) == 1


def test_the_least_recently_used_entries_are_evicted(folder, monkeypatch):
    monkeypatch.setattr(cache, "_FOLDERS", 1)
    monkeypatch.setattr(cache, "SIZE_LIMIT", 35_000)
    for age, key in enumerate("abc"):
        cache.store(key, {}, bytes(10_000))
        os.utime(cache._path(key), (age, age))
    foreign = cache._path("a").with_name("notes.txt")
    foreign.write_bytes(bytes(50_000))
    cache.load("a")
    cache.store("d", {}, bytes(10_000))
    assert [key for key in "abcd" if cache.load(key)] == ["a", "c", "d"]
    assert foreign.exists()
