"""What is installed, for caches of things that this code works out."""

import functools
import os
import sys
import time

_IMPORTED_AT = time.time()  # `import cotan` imports this


def _sources() -> list[str]:
    walk = os.walk(os.path.dirname(os.path.dirname(__file__)))
    return sorted(os.path.join(folder, name) for folder, _, names in walk for name in names if name.endswith(".py"))


def is_unchanged() -> bool:
    """Are cotan's files as they were at its import? An upgrade may have come while this process ran."""
    try:
        times = [max(status.st_mtime, status.st_ctime) for status in map(os.stat, _sources())]
    except OSError:
        return False
    return bool(times) and not any(_IMPORTED_AT <= changed <= time.time() for changed in times)


@functools.cache
def source_digest() -> str:
    """Of all of cotan, since a version number does not change with each edit. It counts only if `is_unchanged`."""
    import hashlib

    digest = hashlib.sha256()
    for name in _sources():
        with open(name, "rb", buffering=0) as file:
            digest.update(hashlib.sha256(file.read()).digest())
    return digest.hexdigest()


@functools.cache
def _installed_version(distribution: str) -> str:
    from importlib import metadata

    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return ""


def version_of(name: str) -> str:
    """That of a library as this process runs it, or would. It is not imported for the question."""
    return getattr(sys.modules[name], "__version__", "") if name in sys.modules else _installed_version(name)
