"""A model's entries in the disk cache: one for its interface, and one for each graph that has been compiled.

A key covers all that decides the code: every byte of the model, the cut, all of cotan's source, the libraries, the
processor and the debugging switches. What a graph assumes of the feeds is stored with it, and checked at each new call.
"""

import io
import os
import pickle
import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from cotan._model.cache.contents import Contents
from cotan._model.cache.pickling import Pickler, Unpickler
from cotan._model_ir.definition import Cacheable, Cut, Interface, Precondition, Tensors
from cotan._model_ir.graph import ModelGraph
from cotan._runtime.cpu import cache, engine
from cotan._runtime.cpu.image import Relinked, Runnable
from cotan._support import installation
from cotan._support.debug import debugging
from cotan._support.locks import new_lock

_LIBRARIES = "numpy", "llvmlite", "onnx", "ml_dtypes", "opt_einsum"
_GRAPHS_STORED = 16  # for one model and one pattern of feeds
_REMEMBERED_CALLS = 4096

Compile = Callable[[Tensors], tuple[Interface, Precondition, ModelGraph]]


def _toolchain() -> list[str]:
    versions = installation.source_digest(), sys.version, *map(installation.version_of, _LIBRARIES)
    return [*versions, repr(engine.host_target()), os.environ.get("COTAN_DEBUG", "")]


class Entries:
    def __init__(self, contents: Contents, cut: Cut) -> None:
        self.contents, self.cut = contents, cut

    @classmethod
    def of(cls, source: Path | bytes, cut: Cut) -> "Entries":
        """Loading LLVM takes about as long as reading a large file, so they are done side by side."""
        return cls(Contents.of_file(source, _toolchain) if isinstance(source, Path) else Contents([source]), cut)

    def _key(self, name: Hashable) -> str:
        return cache.key_of(self.contents.digest, repr(self.cut), repr(name), *_toolchain())

    def read(self, name: Hashable) -> Unpickler | None:
        """The entry, whose items are then loaded one by one."""
        is_watched = debugging("graph") or debugging("llvm")  # the compiler is to print its work
        entry = None if is_watched else cache.read(self._key(name))
        return Unpickler(io.BytesIO(entry), self.contents) if entry and installation.is_unchanged() else None

    def write(self, name: Hashable, *items: Any) -> None:
        pickler = Pickler(entry := io.BytesIO(), self.contents)
        with suppress(pickle.PicklingError, AttributeError, TypeError, RecursionError):  # it only saves time
            for item in items:
                pickler.dump(item)
            if installation.is_unchanged():
                cache.write(self._key(name), entry.getvalue())

    def interface(self) -> Interface | None:
        entry = self.read("interface")
        return None if entry is None else entry.load()


def _names_for(feeds: Tensors) -> Iterator[Hashable]:
    """A graph that serves an axis of 1 may not be the one that tracing would give for it, so the entries differ."""
    pattern = [[min(length, 2) for length in x.shape] for x in feeds.values()]
    return ((repr(pattern), number) for number in range(_GRAPHS_STORED))


class CachedCalls:
    """The code for each call of an imported model with the params of its file."""

    def __init__(self, entries: Callable[[], Entries]) -> None:
        self.entries = entries  # not kept, as the bytes may be a copy of the whole model
        self.known: list[tuple[Precondition, Runnable]] = []
        # The inputs whose values some code depends on, and the code for each call that has been seen.
        self.seen: tuple[list[str], dict[Hashable, Runnable]] = [], {}
        self.lock = new_lock()

    @classmethod
    def of(cls, origin: Cacheable) -> "CachedCalls":
        return cls(lambda: Entries(Contents(origin.parts()), origin.cut))

    def code_for(self, feeds: Tensors, compile: Compile) -> Runnable:
        watched, calls = self.seen
        key = *[x._data.shape for x in feeds.values()], *[feeds[name]._data.tobytes() for name in watched]
        if (code := calls.get(key)) is not None:
            return code
        with self.lock:
            code = next((code for precondition, code in self.known if precondition.holds(feeds)), None)
            if code is None:
                precondition, code = self._from_disk_or_compiler(feeds, compile)
                self.known.append((precondition, code))
                self.seen = list(dict.fromkeys([*self.seen[0], *precondition.watched])), {}
            elif len(calls) < _REMEMBERED_CALLS:
                calls[key] = code
        return code

    def _from_disk_or_compiler(self, feeds: Tensors, compile: Compile) -> tuple[Precondition, Runnable]:
        entries, free = self.entries(), None
        for name in _names_for(feeds):
            if (entry := entries.read(name)) is None:
                free = name
                break
            if (precondition := entry.load()).holds(feeds):
                folding, images = entry.load()
                return precondition, Relinked(images, folding.evaluate())
        interface, precondition, folded = compile(feeds)
        executable = folded.executable
        if free is not None:
            entries.write(free, precondition, (folded.folding, executable.images))
            entries.write("interface", interface._replace(outputs=dict(interface.outputs)))
        return precondition, executable
