"""The operating system. `interface` says what the runtime needs of one, and `system` is this machine's."""

import sys

from cotan._runtime.cpu.system.interface import System

if sys.platform == "win32":
    from cotan._runtime.cpu.system.windows import Windows as Host
else:
    from cotan._runtime.cpu.system.posix import Posix as Host

system: System = Host()
