"""How many units a program is cut into. Each costs a run of LLVM's passes, which leaks."""

from cotan._codegen.units import KERNEL, split


def function(name, lines, attributes=""):
    return f"define {'internal ' * bool(attributes)}void @{name}() {attributes} {{\n" + "  ; work\n" * lines + "}"


def test_brief_kernels_stay_with_a_long_main_function():
    def units(main, kernel):
        return len(split("\n\n".join([function("main", main), function("kernel", kernel, KERNEL), ""]), threads=2))

    assert [units(400, 50), units(100, 50), units(4000, 500)] == [1, 2, 2]
