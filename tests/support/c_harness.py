"""Runs an exported model from a C program, natively or under qemu, with each tensor against a page that faults."""

import shutil
import subprocess
from pathlib import Path

import numpy as np

from tests.support.systems import IS_WINDOWS

CC = "gcc" if IS_WINDOWS else "cc"
HAS_CC = bool(shutil.which(CC))
HAS_ARM = bool(shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64"))

# Standard input has, in the order of the structs: the inputs, each after its length; the sizes; the outputs' lengths.
DRIVER = r"""
#include <stdio.h>
#include <string.h>
#include "model.h"
#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#include <windows.h>
#else
#include <sys/mman.h>
#endif

static char *before_a_fault(size_t bytes) {
    size_t page = 65536, room = (bytes + page - 1) / page * page;
#ifdef _WIN32
    char *base = VirtualAlloc(0, room + page, MEM_RESERVE, PAGE_NOACCESS);
    if (room) VirtualAlloc(base, room, MEM_COMMIT, PAGE_READWRITE);
#else
    char *base = mmap(0, room + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(base + room, page, PROT_NONE);
#endif
    return memset(base + room - bytes, 0xff, bytes);
}
static int64_t number(void) { int64_t n = 0; return fread(&n, 8, 1, stdin) ? n : 0; }

int main(void) {
#ifdef _WIN32
    _setmode(0, _O_BINARY);
    _setmode(1, _O_BINARY);
#endif
    union { model_inputs named; int64_t words[256]; } in;
    union { model_outputs named; char *pointers[256]; } out;
    int64_t inputs = number(), sizes = number(), outputs = number(), lengths[256];
    for (int i = 0; i < inputs; i++) {
        int64_t bytes = number();
        in.words[i] = bytes < 0 ? 0 : (int64_t)before_a_fault(bytes);
        if (bytes > 0 && !fread((char *)in.words[i], bytes, 1, stdin)) return 100;
    }
    for (int i = 0; i < sizes; i++) in.words[inputs + i] = number();
    for (int i = 0; i < outputs; i++) out.pointers[i] = before_a_fault(lengths[i] = number());
    int status = model_run(&in.named, &out.named, before_a_fault(model_workspace_bytes(&in.named)));
    for (int i = 0; i < outputs; i++) fwrite(out.pointers[i], 1, lengths[i], stdout);
    return status;
}
"""


class Failed(Exception):
    pass


def build(folder, source, *objects, arm=False, flags=()):
    """The command that runs this C program."""
    path, program = Path(folder, "main.c"), str(Path(folder, "main.exe" if IS_WINDOWS else "main"))
    path.write_text(source)
    compiler = ["aarch64-linux-gnu-gcc", "-static"] if arm else [CC]
    command = [*compiler, "-Wall", "-Werror", *flags, path, *(Path(folder, x) for x in objects), "-lm", "-o", program]
    built = subprocess.run(command, capture_output=True, text=True)
    assert (built.returncode, built.stderr) == (0, "")
    return ["qemu-aarch64", program] if arm else [program]


def export(model, folder, cpu=None, arm=False):
    """A function from the inputs, the sizes and arrays like the outputs to the outputs. It raises Failed(status)."""
    model.export_c(folder, cpu=cpu)
    command = build(folder, DRIVER, "model.o", arm=arm)

    def run(inputs, sizes, like):
        like = [np.asarray(y) for y in like]
        parts = [np.int64([len(inputs), len(sizes), len(like)])]
        for x in inputs:
            parts += [np.int64(-1)] if x is None else [np.int64(np.asarray(x).nbytes), np.asarray(x)]
        parts += [np.int64(sizes), np.int64([y.nbytes for y in like])]
        done = subprocess.run(command, input=b"".join(x.tobytes() for x in parts), capture_output=True, timeout=120)
        if done.returncode:
            raise Failed(done.returncode)
        starts = np.cumsum([0, *(y.nbytes for y in like)])
        return [np.frombuffer(done.stdout, y.dtype, y.size, at).reshape(y.shape) for y, at in zip(like, starts)]

    return run
