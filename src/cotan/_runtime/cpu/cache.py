"""The disk cache of object code. It only saves time, so a folder that cannot be used is a miss."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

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

    return platformdirs.user_cache_dir("cotan")


def _require_private(descriptor: int) -> None:
    status = os.fstat(descriptor)
    if status.st_uid != os.geteuid() or status.st_mode & 0o022:
        raise PermissionError("another user could have written this code")


@contextmanager
def _folder(key: str, create: bool = False) -> Iterator[int]:
    """The key's folder as a descriptor, so that it cannot be swapped once it is checked."""
    root = _root()
    path = os.path.join(root, f"objects-{key[0]}")
    if create:
        os.makedirs(root, 0o700, exist_ok=True)
        os.makedirs(path, 0o700, exist_ok=True)
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        _require_private(descriptor)
        yield descriptor
    finally:
        os.close(descriptor)


def read(key: str) -> bytes | None:
    with suppress(OSError), _folder(key) as folder, open(os.open(key, os.O_RDONLY, dir_fd=folder), "rb") as file:
        _require_private(file.fileno())
        checksum, content = file.read(_CHECKSUM_BYTES), file.read(FOLDER_BYTES)
        if checksum == _checksum(key, content):
            with suppress(OSError):
                os.utime(file.fileno())  # eviction goes by this time
            return content
    return None


def write(key: str, content: bytes) -> None:
    entry = _checksum(key, content) + content
    if len(entry) > FOLDER_BYTES:
        return
    draft = f"{key}.{os.urandom(8).hex()}"
    with suppress(OSError), _folder(key, create=True) as folder:
        _make_room(folder, len(entry))
        try:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as file:
                file.write(entry)
            os.replace(draft, key, src_dir_fd=folder, dst_dir_fd=folder)
        except OSError:
            os.unlink(draft, dir_fd=folder)


def _make_room(folder: int, needed: int) -> None:
    """Remove the least recently used files, the drafts of killed processes among them."""
    files = []
    for name in os.listdir(folder):
        with suppress(FileNotFoundError):  # another process is evicting too
            status = os.stat(name, dir_fd=folder)
            files.append((status.st_mtime_ns, status.st_size, name))
    for count, (_, size, name) in enumerate(sorted(files, reverse=True), start=2):
        needed += size
        if needed > FOLDER_BYTES or count > FOLDER_ENTRIES:
            with suppress(FileNotFoundError):
                os.unlink(name, dir_fd=folder)
