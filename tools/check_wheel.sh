#!/usr/bin/env bash
# Installs the package in two ways, each into a new virtual environment under TMPDIR: from a wheel,
# and from the last commit through git. Each must train the quickstart and carry the command.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH
export PIP_DISABLE_PIP_VERSION_CHECK=1

# check ENVIRONMENT REQUIREMENT
check() {
  echo "== pip install $2"
  "$1/bin/pip" install --quiet "$2"
  "$1/bin/python" "$root/examples/python/quickstart.py" | tail -n 1 |
    awk '{ print } $NF > 0.95 { learned = 1 } END { exit !learned }'
  "$1/bin/oarlock" --version
}

python3 -m venv from-wheel
from-wheel/bin/pip wheel --quiet --no-deps --wheel-dir wheels "$root"
check from-wheel wheels/oarlock-*.whl

python3 -m venv from-git
check from-git "git+file://$root"
