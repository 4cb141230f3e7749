#!/usr/bin/env bash
# versions.sh oldest|newest [PYTEST ARGUMENTS]
# Runs the CPU suite, and some of the emulator's, on the oldest or the newest Python and packages.
# The Python is TEST_PYTHON if that is set, or else micromamba's, or else the one that uv finds.
set -euo pipefail
cd "$(dirname "$0")/../.."

case ${1:-} in
oldest) version=$(sed -n 's/^requires-python = ">=\(.*\)"/\1/p' pyproject.toml) ;;
newest) version=3.15 ;;
*) echo "usage: $0 oldest|newest [PYTEST ARGUMENTS]" >&2 && exit 2 ;;
esac
age=$1 state=$PWD/build/$1 uv=.venv/bin/uv
shift
rm -rf "$state"
mkdir -p "$state"

resolve() { $uv pip compile -q --only-binary :all: --python-version "$version" pyproject.toml "$@"; }

# JetPack 6 has glibc 2.35. `dev` brings `colmap` and `ray` wherever they have wheels.
extras=(--extra dev --extra notebook)
if [ "$age" = oldest ]; then extras+=(--extra nvdec); fi # it has none yet for the newest Python
for platform in x86_64-manylinux_2_28 aarch64-manylinux_2_35 x86_64-pc-windows-msvc; do
    for cuda in cuda12 cuda13; do
        resolve --python-platform $platform "${extras[@]}" --extra $cuda >/dev/null
        echo "Python $version on $platform has wheels for ${extras[*]} --extra $cuda"
    done
done

if [ -z "${TEST_PYTHON:-}" ] && command -v micromamba >/dev/null; then
    micromamba create -qy -p "$state/python" --override-channels -c conda-forge "python=$version"
    TEST_PYTHON=$state/python/bin/python
fi
$uv venv -q --python "${TEST_PYTHON:-$version}" "$state/venv"
python=$state/venv/bin/python

# Only what users install is held to its lower bounds, and not the test tools.
if [ "$age" = oldest ]; then
    resolve --resolution lowest-direct --extra colmap --extra ray
fi >"$state/bounds.txt"
$uv pip install -q --compile-bytecode --only-binary :all: --python "$python" \
    --no-binary gpu-feature-tracker --constraints "$state/bounds.txt" -e ".[dev,nvrtc]"
"$python" --version
$uv pip freeze -q --python "$python" |
    grep -E '^(av|filelock|imagecodecs|numpy|opencv.*|pycolmap|ray|scipy|tifffile|tqdm)=='

unset CI PYTHONDONTWRITEBYTECODE
export CUDA_VISIBLE_DEVICES='' OPENBLAS_NUM_THREADS=1 OPENCV_FOR_THREADS_NUM=1
# The runtime depends on the interpreter's reference counts and ctypes. NVRTC depends on neither.
"$python" -m pytest -q -n auto --maxprocesses 8 --ignore tests/runtime/test_compile.py \
    -k "not emulator or test_every_kernel or test_fast_path or test_lifetimes" "$@"
