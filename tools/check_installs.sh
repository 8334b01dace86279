#!/usr/bin/env bash
set -euo pipefail
shopt -s inherit_errexit

usage() {
  cat <<'END'
usage: ./dev installs [WAY...]

Installs the last commit in each way, from a clone under TMPDIR. It removes that clone, and then
trains with what was installed. The system is left as it is.

  cmake   cmake --install, moved elsewhere; then find_package, pkg-config and the command
  deb     the same with the unpacked Debian packages, whose dependencies apt must resolve
  fetch   FetchContent with a git URL, in a debug build
  wheel   a wheel, in a new virtual environment
  git     pip install git+file://..., in a new virtual environment
END
}

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
scratch=$(cd "$(mktemp -d)" && pwd -P)
trap 'rm -rf "$scratch"' EXIT
clone=$scratch/clone
examples=$scratch/examples
unset PYTHONPATH LD_LIBRARY_PATH OARLOCK_MPI_PLUGIN
export PIP_DISABLE_PIP_VERSION_CHECK=1 TMPDIR=$scratch CCACHE_BASEDIR=$scratch
# pip would call the compiler by another name, and miss what ccache has.
export CXX=${CXX:-c++}
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1

# Runs a command, and shows its output only if it fails.
quietly() {
  "$@" >"$scratch/log" 2>&1 || { cat "$scratch/log" >&2 && return 1; }
}

# learns LABEL COMMAND...: the last number that it prints is an accuracy.
learns() {
  quietly "${@:2}"
  grep -oE '[0-9]+\.[0-9]+' "$scratch/log" | tail -n 1 |
    awk -v label="$1" '{ print "  " label ": accuracy " $1 } $1 > 0.9 { ok = 1 } END { exit !ok }'
}

make_clone() {
  git clone --quiet "$root" "$clone"
  git -C "$clone" checkout --quiet -B main
  [[ -d $examples ]] || cp -r "$clone/examples" "$examples"
}

# check_programs FOLDER: the C example goes on from the files that the C++ one writes.
check_programs() {
  learns "$1, C++" "$1/quickstart"
  learns "$1, C" "$1/fine_tune" circle.onnx circle.npz 2 tuned.onnx
}

# build_project FOLDER OPTION...
build_project() {
  quietly cmake -S "$examples/cmake" -B "$1" -G Ninja "${@:2}"
  quietly cmake --build "$1"
}

# check_command PROGRAM
check_command() {
  awk 'BEGIN { print "x,y,label"
               for (x = -1; x <= 1; x += 0.05) for (y = -1; y <= 1; y += 0.05)
                 printf "%.2f,%.2f,%s\n", x, y, (x * x + y * y < 0.6 ? "inside" : "outside") }' >circle.csv
  local train=("$1" train mlp --data circle.csv --epochs 10 --lr 0.01 --out table.onnx)
  quietly "${train[@]}"
  learns command accuracy_of "$1"
  command -v mpirun >/dev/null || return 0
  rm table.onnx
  quietly mpirun -np 2 "${train[@]}"
  learns "command, two ranks" accuracy_of "$1"
}

accuracy_of() {
  "$1" eval table.onnx --data circle.csv --json | grep -oE '"accuracy": *[0-9.]+'
}

# check_prefix FOLDER
check_prefix() {
  local package cflags=(-Wall -Wextra -Wpedantic -Werror)
  package=$(dirname "$(find "$1" -name oarlock.pc)")
  echo "  installed: $(du -sk "$1" | cut -f1) KiB"
  build_project find_package "-DCMAKE_PREFIX_PATH=$1"
  check_programs find_package

  mkdir pkg-config
  flags_for() { PKG_CONFIG_PATH=$package pkg-config --cflags --libs "$1" && echo "-Wl,-rpath,$package/.."; }
  # shellcheck disable=SC2046
  c++ -std=c++20 "${cflags[@]}" "$examples/cpp/quickstart.cpp" $(flags_for oarlock) -o pkg-config/quickstart
  # shellcheck disable=SC2046
  cc -std=c99 "${cflags[@]}" "$examples/c/fine_tune.c" $(flags_for oarlock_c) -o pkg-config/fine_tune
  check_programs pkg-config
  check_command "$1/bin/oarlock"
}

# check_environment FOLDER
check_environment() {
  learns Python "$1/bin/python" "$examples/python/quickstart.py"
  check_command "$1/bin/oarlock"
  command -v mpirun >/dev/null || return 0
  quietly mpirun -np 2 "$1/bin/python" -c 'import oarlock; oarlock.distributed.barrier()'
}

way_cmake() {
  quietly "$clone/dev" build
  quietly cmake --install "$clone/build" --prefix first --strip
  rm -rf "$clone"
  mv first moved
  check_prefix "$PWD/moved"
}

way_deb() {
  quietly "$clone/dev" package
  mv "$clone"/build/*.deb .
  rm -rf "$clone"
  quietly apt-get install --simulate ./*.deb
  for package in *.deb; do
    echo "  $package: $(du -k "$package" | cut -f1) KiB"
    dpkg-deb --extract "$package" system
  done
  check_prefix "$PWD/system/usr"
}

way_fetch() {
  build_project FetchContent "-DOARLOCK_REPOSITORY=file://$clone" -DCMAKE_BUILD_TYPE=Debug
  rm -rf "$clone" FetchContent/_deps/oarlock-src
  check_programs FetchContent
}

way_wheel() {
  python3 -m venv environment
  quietly environment/bin/pip wheel --no-deps "$clone"
  rm -rf "$clone"
  echo "  $(ls oarlock-*.whl): $(du -k oarlock-*.whl | cut -f1) KiB"
  quietly environment/bin/pip install oarlock-*.whl
  check_environment "$PWD/environment"
}

way_git() {
  python3 -m venv environment
  quietly environment/bin/pip install "git+file://$clone"
  rm -rf "$clone"
  check_environment "$PWD/environment"
}

(($#)) || set -- cmake deb fetch wheel git
for way; do
  declare -F "way_$way" >/dev/null && continue
  [[ $way == --help ]] && usage && exit 0
  usage >&2
  exit 2
done
for way; do
  echo "$way"
  make_clone
  mkdir "$scratch/$way"
  cd "$scratch/$way"
  "way_$way"
done
echo "Each way trains."
