"""The disk cache of object code. It only saves time, so a folder that cannot be used is a miss."""

import hashlib
import os
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import IO

from cotan._runtime.cpu.system import system
from cotan._runtime.cpu.system.interface import Folder

# Entries are spread over 16 folders by key. Each is bounded alone, so a write lists few files.
FOLDER_BYTES = 32 << 20
FOLDER_ENTRIES = 256
_CHECKSUM_BYTES = 32


def key_of(*parts: str) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part.encode()).digest() for part in parts)).hexdigest()


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def _root() -> str:
    if chosen := os.environ.get("COTAN_CACHE_DIR"):
        return os.path.expanduser(chosen)
    import platformdirs

    return platformdirs.user_cache_dir("cotan", appauthor=False)


def _folder(key: str, create: bool = False) -> AbstractContextManager[Folder]:
    root = _root()
    path = os.path.join(root, f"objects-{key[0]}")
    if create:
        os.makedirs(root, 0o700, exist_ok=True)
        os.makedirs(path, 0o700, exist_ok=True)
    return system.private_folder(path)


def _open(folder: Folder, name: str, mode: str) -> IO[bytes]:
    return open(folder.file(name), mode, opener=partial(os.open, mode=0o600, dir_fd=folder.descriptor))


def read(key: str) -> bytes | None:
    with suppress(OSError), _folder(key) as folder, _open(folder, key, "rb") as file:
        system.require_private(file.fileno())
        checksum, content = file.read(_CHECKSUM_BYTES), file.read(FOLDER_BYTES)
        if checksum == _checksum(key, content):
            with suppress(OSError):
                os.utime(folder.file(key), dir_fd=folder.descriptor)  # eviction goes by this time
            return content
    return None


def write(key: str, content: bytes) -> None:
    entry = _checksum(key, content) + content
    if len(entry) > FOLDER_BYTES:
        return
    draft = f"{key}.{os.urandom(8).hex()}"
    with suppress(OSError), _folder(key, create=True) as folder:
        _make_room(folder, len(entry))
        within = folder.descriptor
        try:
            with _open(folder, draft, "xb") as file:
                file.write(entry)
            os.replace(folder.file(draft), folder.file(key), src_dir_fd=within, dst_dir_fd=within)
        except OSError:
            os.unlink(folder.file(draft), dir_fd=within)


def _make_room(folder: Folder, needed: int) -> None:
    """Remove the least recently used files, the drafts of killed processes among them."""
    files = []
    # Another process may be evicting too, or reading, which on Windows keeps a file from being removed.
    for name in map(folder.file, os.listdir(folder.path or folder.descriptor)):
        with suppress(FileNotFoundError, PermissionError):
            status = os.stat(name, dir_fd=folder.descriptor)
            files.append((status.st_mtime_ns, status.st_size, name))
    for count, (_, size, name) in enumerate(sorted(files, reverse=True), start=2):
        needed += size
        if needed > FOLDER_BYTES or count > FOLDER_ENTRIES:
            with suppress(FileNotFoundError, PermissionError):
                os.unlink(name, dir_fd=folder.descriptor)
