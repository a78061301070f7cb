"""What the printer and the scheduler know about a processor."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str  # in LLVM's form, "+avx2,-avx512f"; empty for the defaults of `cpu`
    vector_bytes: int
    registers: int  # vector registers
    has_fma: bool
    has_masks: bool  # predicate registers, as in AVX-512
    dot_products: tuple[str, ...] = ()  # those of `DOT_PRODUCTS` that it runs on whole vectors, and quickly

    @property
    def is_gpu(self) -> bool:
        return self.triple.startswith("nvptx")

    @property
    def is_apple(self) -> bool:
        return "-apple-" in self.triple

    @property
    def is_windows(self) -> bool:
        return "-windows-" in self.triple

    @property
    def function_attributes(self) -> str:
        bits = 8 * self.vector_bytes
        return f'"min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'
