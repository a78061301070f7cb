"""What C sees of an exported model: its names, its statuses and the header that declares them."""

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from cotan._compiler.target import Target
from cotan._ir.dtypes import BOOL, HALVES, DType
from cotan._ir.graph import TensorType
from cotan._ir.sizes import Symbol, symbols_of

# Numbered in this order, for good. All but the first two are keys of RUN_TIME_ERRORS.
STATUSES = {
    "ok": ("OK", "the outputs are filled"),
    "memory": ("OUT_OF_MEMORY", "no workspace, a size that overflows, or malloc failed"),
    "shape": ("SHAPE_ERROR", "a size is too small, or sizes do not fit together"),
    "index": ("INDEX_ERROR", "an index is out of range"),
    "value": ("VALUE_ERROR", "an op was given a value that it does not take"),
    "loop_limit": ("LOOP_LIMIT", "a loop reached its max_steps"),
    "linalg": ("LINALG_ERROR", "a matrix is singular, or not positive definite"),
    "nan": ("NAN_ERROR", "a check for NaN failed"),
    "overflow": ("OVERFLOW_ERROR", "a size or a loop index does not fit the integer type that it meets"),
    "unsupported": ("UNSUPPORTED", "a custom derivative rule is not linear"),
}

# The keywords of C23 and C++23, and what compilers and the standard headers define.
_RESERVED = re.compile(
    r"""alignas|alignof|and|and_eq|asm|auto|bitand|bitor|bool|break|case|catch|char|class|compl|concept|const|consteval
    |constexpr|constinit|const_cast|continue|co_await|co_return|co_yield|decltype|default|delete|do|double|dynamic_cast
    |else|enum|explicit|export|extern|false|float|for|friend|goto|if|inline|int|long|mutable|namespace|new|noexcept|not
    |not_eq|nullptr|operator|or|or_eq|private|protected|public|register|reinterpret_cast|requires|restrict|return|short
    |signed|sizeof|static|static_assert|static_cast|struct|switch|template|this|thread_local|throw|true|try|typedef
    |typeid|typename|typeof|typeof_unqual|union|unsigned|using|virtual|void|volatile|while|xor|xor_eq
    |linux|unix|errno|stdin|stdout|stderr|complex|NULL|EOF|NAN|INFINITY|(u?int\d+|w?char\d*|size)_t
    |(U?INT\w*|SIZE|PTRDIFF|WCHAR|WINT|SIG_ATOMIC)_(MAX|MIN|WIDTH)|COTAN_\w+_H""",
    re.VERBOSE,
)


def status_code(key: str) -> int:
    return list(STATUSES).index(key)


def identifiers(names: Sequence[str]) -> list[str]:
    """A different C identifier for each name. A name that is one already keeps it, and the first of equals."""

    def spell(name: str) -> str:
        word = re.sub(r"[^A-Za-z0-9_]", "_", name)
        if re.match(r"\d|__|_[A-Z]|_?$", word):
            return f"t{word}"
        return f"{word}_" if _RESERVED.fullmatch(word) else word

    words, taken = list(map(spell, names)), set[str]()
    for at in sorted(range(len(names)), key=lambda at: words[at] != names[at]):
        stem, copies = words[at], 1
        while words[at] in taken:
            copies += 1
            words[at] = f"{stem}_{copies}"
        taken.add(words[at])
    return words


def _element(dtype: DType) -> tuple[str, str]:
    """The C type, and what the header has to add about it."""
    if dtype in HALVES:
        return "uint16_t", ", as bits"
    if dtype.kind in "fc":
        real = "float" if dtype.name in ("float32", "complex64") else "double"
        return real, ", as (real, imaginary) pairs" if dtype.kind == "c" else ""
    return "bool" if dtype == BOOL else f"{dtype.name}_t", ""


@dataclass
class Interface:
    """`name_inputs` has a pointer for each of `inputs` and then each of `symbols`, all 8 bytes wide."""

    name: str
    inputs: dict[str, TensorType]
    outputs: dict[str, TensorType]
    optional: Collection[str]  # the inputs that may be NULL

    @property
    def symbols(self) -> list[Symbol]:
        axes = [size for type in self.inputs.values() for size in type.shape]
        return list(dict.fromkeys(symbol for size in axes for symbol in sorted(symbols_of(size))))

    def header(self, target: Target) -> str:
        name, symbols = self.name, self.symbols
        words = identifiers([*self.inputs, *(symbol.name for symbol in symbols)])
        size_words = words[len(self.inputs) :]
        renamed = {symbol: Symbol(word, symbol.least).poly for symbol, word in zip(symbols, size_words)}

        def member(declaration: str, word: str, original: str, remark: str) -> str:
            # JSON's quotes keep a line end, or a backslash before one, out of the comment.
            if word != original:
                remark += f"; named {json.dumps(original)}"
            return f"    {declaration}{word};  // {remark}"

        def pointer(qualifier: str, word: str, original: str, type: TensorType) -> str:
            element, remark = _element(type.dtype)
            if qualifier and original in self.optional:
                remark += "; NULL for its default"
            return member(f"{qualifier}{element} *", word, original, f"{type.substitute(renamed)}{remark}")

        def struct(role: str, members: list[str]) -> str:
            return "\n".join(["typedef struct {", *(members or ["    char unused;"]), f"}} {name}_{role};"])

        inputs = [pointer("const ", word, *item) for word, item in zip(words, self.inputs.items())]
        inputs += [member("int64_t ", word, x.name, f"at least {x.least}") for word, x in zip(size_words, symbols)]
        outputs = [pointer("", word, *item) for word, item in zip(identifiers([*self.outputs]), self.outputs.items())]
        statuses = "\n".join(
            f"    {name}_{word} = {code},  // {meaning}" for code, (word, meaning) in enumerate(STATUSES.values())
        )
        return f"""\
// Exported by cotan for {target.triple} ({target.cpu}). Link with {name}.o and -lm.
#ifndef COTAN_{name}_H
#define COTAN_{name}_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

// Tensors are dense and row-major.
{struct("inputs", inputs)}

// The caller allocates these. They must not overlap each other or the inputs.
{struct("outputs", outputs)}

// What {name}_run returns.
enum {{
{statuses}
}};

// Reads the sizes alone. Gives 0 only for sizes that {name}_run refuses.
size_t {name}_workspace_bytes(const {name}_inputs *);

// The last argument is the workspace, of any alignment and contents. Concurrent calls need one each.
int {name}_run(const {name}_inputs *, {name}_outputs *, void *);

#ifdef __cplusplus
}}
#endif

#endif
"""
