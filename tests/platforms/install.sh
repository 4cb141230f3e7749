#!/usr/bin/env bash
# Installs a wheel, and then a git URL of the last commit, as users would: with pip, with no extras
# and away from the checkout. Runs the README's examples and the command on each.
set -euo pipefail
cd "$(dirname "$0")/../.."

root=$PWD state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
unset PYTHONPATH TRACKER_BACKEND

# With neither option, uv builds the source distribution, and the wheel from that.
.venv/bin/uv build -q --python .venv/bin/python --out-dir "$state/from-sdist"
.venv/bin/uv build -q --python .venv/bin/python --out-dir "$state/dist" --wheel
cmp "$state"/from-sdist/*.whl "$state"/dist/*.whl

for source in "$state"/dist/*.whl "git+file://localhost$root"; do
    echo "== $source"
    cd "$(mktemp -d "$state/XXXXXX")"
    "$root/.venv/bin/python" -m venv venv
    venv/bin/pip install -q "$source"
    venv/bin/python -I "$root/tests/platforms/installed.py"
done
