"""All that the runtime needs of an operating system.

A method that takes a `Function` or a `Val` emits code there, so the choice of system costs nothing at run time.
"""

import os
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from cotan._codegen.llvm.builder import Function, Val


class Folder(NamedTuple):
    """An open folder, or else its path."""

    path: str
    descriptor: int | None

    def file(self, name: str) -> str:
        """The path to use with `dir_fd=descriptor`."""
        return os.path.join(self.path, name)


class System(ABC):
    is_x86: bool

    # Linking

    has_jitlink: bool  # LLVM's newer linker, which puts all sections side by side
    triple_suffix: str  # follows the process's triple, for objects that the linker in the process can load

    @abstractmethod
    def c_functions(self) -> dict[str, int]:
        """The addresses that a search of the whole process might get wrong."""

    # Limits

    @abstractmethod
    def usable_cores(self) -> int: ...

    @abstractmethod
    def usable_memory(self) -> int: ...

    # Threads and clocks

    @abstractmethod
    def start_threads(self, body: Val, first: Val, stop: Val, stack_bytes: int) -> None:
        """Run `body(number)`, which never returns, on a thread for each number in a range. Failures are ignored.

        The threads take no signals.
        """

    @abstractmethod
    def thread_id(self, fn: Function) -> Val:
        """What `threading.get_ident` gives."""

    @abstractmethod
    def wait(self, flag: Val) -> None:
        """Sleep if the word at `flag` is 1. It may wake for no reason. Unlike a condition variable, it has no lock."""

    @abstractmethod
    def wake(self, flag: Val) -> None:
        """Wake the thread that waits on `flag`, if there is one."""

    @abstractmethod
    def yield_core(self, fn: Function) -> None: ...

    @abstractmethod
    def sleep(self, fn: Function, microseconds: int) -> None: ...

    @abstractmethod
    def nanoseconds(self, fn: Function) -> Val:
        """A clock that never goes back."""

    # Memory. What gives an address gives null if there is no room.

    can_remap = False

    @abstractmethod
    def allocate(self, size: Val, alignment: int) -> Val:
        """From the heap. `size` is a positive multiple of `alignment`."""

    @abstractmethod
    def free(self, base: Val) -> None:
        """Null is allowed."""

    @abstractmethod
    def map(self, length: Val) -> Val:
        """Whole pages, to read and write."""

    @abstractmethod
    def unmap(self, base: Val, length: Val) -> None: ...

    @abstractmethod
    def forbid(self, base: Val, length: Val) -> None:
        """Make any access to these mapped pages fault."""

    def remap(self, base: Val, length: Val, new_length: Val) -> Val:
        """Grow a mapping without copying, where `can_remap`."""
        raise NotImplementedError

    def prefer_huge_pages(self, base: Val, length: Val) -> None:  # noqa: B027
        """Only advice."""

    # Files

    @abstractmethod
    def require_private(self, descriptor: int) -> None:
        """Raise PermissionError if another user, who is no administrator, could have written this open file."""

    @abstractmethod
    def private_folder(self, path: str) -> AbstractContextManager[Folder]:
        """A folder in which to keep private files. Raises OSError if it cannot serve."""

    @abstractmethod
    def replace(self, draft: Path, target: Path) -> None:
        """Rename `draft` over `target`. After a failure both are as they were."""
