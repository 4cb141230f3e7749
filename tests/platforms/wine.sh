#!/usr/bin/env bash
# Runs the command's CPU tests on a Windows Python under Wine. Needs wine and micromamba.
# Any arguments go to pytest, in place of the folders below. Delete build/wine/ to install afresh.
set -euo pipefail
cd "$(dirname "$0")/../.."

state=$PWD/build/wine
export WINEPREFIX=$state/prefix WINEDEBUG=-all
# Wine's own C runtime lacks functions that NumPy calls. Its debugger would hold a crashed process.
export WINEDLLOVERRIDES="ucrtbase=n,b;winedbg.exe,winemenubuilder.exe,mscoree,mshtml=d"
trap 'wineserver --kill || true' EXIT

if [ ! "$state/installed" -nt pyproject.toml ]; then
    rm -rf "$state"
    mkdir -p "$state"
    micromamba create -qy -p "$state/python" --platform win-64 --override-channels -c conda-forge \
        python=3.11 ucrt
    .venv/bin/uv pip install -q --python-platform windows --python-version 3.11 \
        --target "$state/python/Lib/site-packages" -r pyproject.toml \
        hypothesis pandas psutil pytest scikit-image
    wine winecfg -v win10
    touch "$state/installed"
fi

[ $# -gt 0 ] || set -- tests/cli tests/jobs tests/trackfile tests/video
WINEPATH=$(winepath --windows "$state/python/Library/bin")
export WINEPATH
unset CI PYTHONDONTWRITEBYTECODE
# Through pipes, which Wine takes for standard streams wherever it is run.
: | wine "$state/python/python.exe" -X "pycache_prefix=build/wine/bytecode" \
    -m pytest -q -rfEs -p no:cacheprovider "$@" 2>&1 | cat
