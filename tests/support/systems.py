"""What the tests need to know of the operating system."""

import os
import signal
import sys
import sysconfig

import pytest

IS_WINDOWS = sys.platform == "win32"
IS_X86 = sysconfig.get_platform() == "win-amd64" if IS_WINDOWS else os.uname().machine == "x86_64"
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

# For a process that is meant to crash: code that spares the machine a core file or a dialog, and how it ends.
CRASH_QUIETLY = (
    "import ctypes; ctypes.windll.kernel32.SetErrorMode(2)"
    if IS_WINDOWS
    else "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))"
)
FAULT_CODES = (0xC0000005,) if IS_WINDOWS else (-signal.SIGSEGV, -signal.SIGBUS)


def let_everyone_write(path):
    if not IS_WINDOWS:
        return path.chmod(0o777)
    import ctypes

    api, security, dacl = ctypes.windll.advapi32, ctypes.c_void_p(), 4
    assert api.ConvertStringSecurityDescriptorToSecurityDescriptorW("D:(A;;FA;;;WD)", 1, ctypes.byref(security), None)
    assert api.SetFileSecurityW(str(path), dacl, security)


def symlink(link, target):
    """Windows lets only some users make links, and Wine reports success without making one."""
    try:
        link.symlink_to(target)
    except OSError:
        if not IS_WINDOWS:
            raise
    if not link.is_symlink():
        pytest.skip("needs symbolic links")
