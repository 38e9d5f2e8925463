"""The disk cache of compiled code.

An entry is one file: a header, JSON metadata and the payload. Whatever goes wrong with a file or
the directory is a miss, because the caller can always compile again.
"""

import contextlib
import hashlib
import json
import os
import struct
from pathlib import Path
from typing import Any

FORMAT_VERSION = 1
SIZE_LIMIT = 512 << 20

_MAGIC = b"te-cache"
_HEADER = struct.Struct("<8sI32sQ")  # magic, version, checksum, length of the metadata
# Entries spread evenly over folders, and each folder keeps to its share of the limit. So a store
# has to list one folder only, and processes need no common index.
_FOLDERS = 256
_BLOCK = 4096


def directory() -> Path:
    """The cache's directory, which need not exist yet."""
    if chosen := os.environ.get("TE_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    import platformdirs

    return Path(platformdirs.user_cache_dir("te", appauthor=False))


def make_key(*parts: str) -> str:
    """A key that differs whenever the parts, or the boundaries between them, do."""
    digest = hashlib.sha256()
    for part in parts:
        encoded = part.encode(errors="surrogatepass")
        digest.update(b"%d:" % len(encoded))
        digest.update(encoded)
    return digest.hexdigest()


def load(key: str) -> tuple[dict[str, Any], bytes] | None:
    """The metadata and payload stored under `key`, or None."""
    path = _path(key)
    try:
        content = path.read_bytes()
        magic, version, checksum, length = _HEADER.unpack_from(content)
    except (OSError, struct.error):
        return None
    body = content[_HEADER.size :]
    if (magic, version, checksum) != (_MAGIC, FORMAT_VERSION, _checksum(path, length, body)):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # eviction goes by this time
    return json.loads(body[:length]), body[length:]


def store(key: str, metadata: dict[str, Any], payload: bytes) -> None:
    """Saves an entry, if the directory allows it. `metadata` must be expressible in JSON."""
    path = _path(key)
    text = json.dumps(metadata).encode()
    body = text + payload
    header = _HEADER.pack(_MAGIC, FORMAT_VERSION, _checksum(path, len(text), body), len(text))
    partial = path.with_suffix(f".{os.urandom(8).hex()}.partial")
    try:
        # Entries are run as machine code, so nobody else may write here.
        path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        partial.write_bytes(header + body)
        partial.replace(path)
        _evict(path)
    except OSError:
        with contextlib.suppress(OSError):
            partial.unlink()


def _path(key: str) -> Path:
    name = make_key(key)
    return directory() / f"{int(name, 16) % _FOLDERS:02x}" / f"{name}.entry"


def _checksum(path: Path, length: int, body: bytes) -> bytes:
    return hashlib.sha256(f"{path.name}:{length}:".encode() + body).digest()


def _evict(newest: Path) -> None:
    """Deletes the least recently used neighbours of `newest` until their folder fits its share."""
    files = []
    with os.scandir(newest.parent) as entries:
        for entry in entries:
            if entry.name.endswith((".entry", ".partial")):
                with contextlib.suppress(FileNotFoundError):  # another process evicted it
                    status = entry.stat()
                    files.append((status.st_mtime_ns, entry.name, max(status.st_size, _BLOCK)))
    excess = sum(size for _, _, size in files) - SIZE_LIMIT // _FOLDERS
    for _, name, size in sorted(files):
        if excess <= 0:
            break
        if name != newest.name:
            (newest.parent / name).unlink(missing_ok=True)
            excess -= size
