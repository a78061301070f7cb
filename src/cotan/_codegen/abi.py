"""The names that a compiled program and the runtime share. `docs/internals/runtime.md` has their contracts."""

# Exported by a program.
SHAPES = "cotan_shapes"  # i32 (ptr sizes, ptr dims)
MAIN = "cotan_main"  # i32 (ptr context, ptr buffers, ptr sizes)

# Supplied by the runtime.
RESERVE = "cotan_reserve"  # ptr (ptr context, i64 slot, i64 bytes)
THREADS = "cotan_threads"  # i64 ()
PARALLEL = "cotan_parallel"  # void (ptr context, ptr task, ptr args, i64 chunks)
CHILD = "cotan_child"  # ptr (ptr context, i64 thread)
FAILED = "cotan_failed"  # i32 (ptr context)
FAIL = "cotan_fail"  # void (ptr context, i64 site, i64 a, i64 b)
POLL = "cotan_poll"  # i32 (ptr context)
HOST = "cotan_host"  # i32 (ptr context, i64 site, ptr words)

OUT_OF_MEMORY = -1  # the site of a failed reservation; its details are the slot and the bytes
ALIGNMENT = 64  # of every slot
