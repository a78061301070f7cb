#!/usr/bin/env bash
# Runs Windows's Python under Wine, with MinGW and a wheel of this checkout installed:
#
#     scripts/wine.sh -m pytest tests/runtime
#     scripts/wine.sh -m cotan demo
#
# It needs wine and micromamba, and keeps everything in .venv-windows.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
home=$root/.venv-windows
for program in wine micromamba; do
    command -v $program >/dev/null || { echo "$0 needs $program: see docs/windows.md" >&2; exit 1; }
done

export LC_ALL=C.UTF-8 WINEPREFIX=$home/prefix WINEDEBUG=-all
# Microsoft's C runtime rather than Wine's, and no debugger, .NET or browser that would wait for a click.
export WINEDLLOVERRIDES="ucrtbase=n,b;winedbg.exe,mscoree,mshtml="
python="Z:${home//\//\\}\\python"
export WINEPATH="$python;$python\\Scripts;$python\\Library\\bin;$python\\Library\\mingw-w64\\bin"
unset PYTHONPATH PYTHONDONTWRITEBYTECODE TMPDIR

windows_python() {
    wine "$home/python/python.exe" "$@" </dev/null 2>&1 | cat  # pipes, as Wine's console would redraw what is printed
}

# Extensions written in Rust, such as safetensors, need one function of a library that Wine 8.0 lacks.
supply_random_bytes() {
    [ -e bcryptprimitives.dll ] || wine "$home/python/Library/mingw-w64/bin/gcc.exe" -shared -o bcryptprimitives.dll -xc - <<'END'
unsigned char SystemFunction036(void *, unsigned long);
int ProcessPrng(void *bytes, unsigned long long count) { return SystemFunction036(bytes, count); }
END
}

if [ ! "$home/ready" -nt "$root/pyproject.toml" ]; then
    rm -rf "$home"
    "${PYTHON:-python3}" -m venv "$home/tools"
    "$home/tools/bin/pip" install --quiet uv  # unlike pip, it reads dependencies' markers for another system
    micromamba create --quiet --yes --prefix "$home/python" --platform win-64 --channel conda-forge python=3.11 m2w64-gcc
    rm -rf "$home/python/lib"  # a pip in Linux's layout, which would hide Lib
    "$home/tools/bin/uv" pip install --quiet --python "$home/tools" --python-platform windows --python-version 3.11 \
        --only-binary :all: --target "$home/python/Lib/site-packages" -r "$root/pyproject.toml" --extra test pip
    WINEDLLOVERRIDES=mscoree,mshtml= wine winecfg -v win10
    temporary="Données de test"  # so that every test's files have a space and an accent in their path
    mkdir "$WINEPREFIX/drive_c/$temporary"
    for name in TEMP TMP; do wine reg add 'HKCU\Environment' /f /v $name /d "C:\\$temporary" >/dev/null; done
    (cd "$WINEPREFIX/drive_c/windows/system32" && supply_random_bytes)
    touch "$home/ready"
fi

if [ ! -e "$home/installed" ] || [ -n "$(find "$root/src/cotan" -name '*.py*' ! -name '*.pyc' -newer "$home/installed")" ]; then
    rm -rf "$home/dist"
    "$home/tools/bin/uv" build --quiet --python "$home/tools" --out-dir "$home/dist" "$root"
    (cd "$home/dist" && windows_python -m pip install --quiet --no-index --no-deps --force-reinstall ./*.whl)
    touch "$home/installed"
fi

windows_python "$@"
