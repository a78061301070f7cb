"""Who may write to a file on Windows, by its owner and its access control list."""

import ctypes
import functools
import msvcrt
import sys
from ctypes import byref, c_uint8, c_uint16, c_uint32, c_void_p

assert sys.platform == "win32"  # for type checkers

_SE_FILE_OBJECT, _OWNER_AND_DACL, _TOKEN_QUERY, _TOKEN_USER = 1, 0x5, 0x8, 1
_ACCESS_DENIED_ACE = 1
_WRITING = 0x2 | 0x4 | 0x40000 | 0x80000 | 0x10000000 | 0x40000000  # data, append, the list, the owner, all, generic
_TRUSTED = "S-1-5-18", "S-1-5-32-544", "S-1-3-4"  # the system, the administrators, and "whoever owns the file"

_advapi32, _kernel32 = ctypes.WinDLL("advapi32"), ctypes.WinDLL("kernel32")


class _Entry(ctypes.Structure):
    """ACCESS_ALLOWED_ACE, up to the start of its security identifier."""

    _fields_ = [("kind", c_uint8), ("flags", c_uint8), ("size", c_uint16), ("rights", c_uint32), ("sid", c_uint32)]


def _name_of(sid: int | None) -> str | None:
    """None if there is no valid security identifier there."""
    text = ctypes.c_wchar_p()
    _advapi32.ConvertSidToStringSidW(c_void_p(sid), byref(text))
    name = text.value
    _kernel32.LocalFree(text)
    return name


@functools.cache
def _user() -> str | None:
    token, user, this_process = c_void_p(), (c_void_p * 16)(), c_void_p(-1)
    if not _advapi32.OpenProcessToken(this_process, _TOKEN_QUERY, byref(token)):
        raise ctypes.WinError()
    _advapi32.GetTokenInformation(token, _TOKEN_USER, user, ctypes.sizeof(user), byref(c_uint32()))
    _kernel32.CloseHandle(token)
    return _name_of(user[0])


def is_private(descriptor: int) -> bool:
    """Whether only this user, the administrators and the system could have written the open file."""
    file, owner, entries, security = c_void_p(msvcrt.get_osfhandle(descriptor)), c_void_p(), c_void_p(), c_void_p()
    parts = byref(owner), None, byref(entries), None, byref(security)
    if error := _advapi32.GetSecurityInfo(file, _SE_FILE_OBJECT, _OWNER_AND_DACL, *parts):
        raise ctypes.WinError(error)
    try:
        if not entries:  # no list, as on a FAT disk, lets everyone write
            return False
        writers, entry, index = [_name_of(owner.value)], ctypes.POINTER(_Entry)(), 0
        while _advapi32.GetAce(entries, index, byref(entry)):
            if entry.contents.kind != _ACCESS_DENIED_ACE and entry.contents.rights & _WRITING:
                writers.append(_name_of(ctypes.addressof(entry.contents) + _Entry.sid.offset))
            index += 1
        return all(writer and writer in (_user(), *_TRUSTED) for writer in writers)
    finally:
        _kernel32.LocalFree(security)
