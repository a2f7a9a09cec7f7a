# Shared by the scripts in this folder. Nothing here reads standard input or, but for a result,
# writes to standard output: those belong to the program that a script goes on to run.
# shellcheck shell=bash
set -euo pipefail
shopt -s inherit_errexit

root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
build_dir=$root/build/release

# Holds off other scripts until the calling subshell ends, so that two can be started together.
lock() {
  mkdir -p "$root/build"
  exec 9>"$root/build/.$1.lock"
  flock 9
}

# build TARGET...
build() (
  exec >&2 </dev/null
  lock build
  "$root/scripts/setup"
  [[ -f $build_dir/build.ninja ]] || cmake -S "$root" -B "$build_dir" -G Ninja
  cmake --build "$build_dir" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target "$@"
)

# venv NAME REQUIREMENTS prints the bin folder of build/venv/NAME, which it keeps up to date.
venv() (
  local folder=$root/build/venv/$1
  lock "venv-$1"
  if ! cmp --silent "$2" "$folder/requirements.txt"; then
    echo "Installing ${2#"$root"/} into ${folder#"$root"/}"
    "$root/scripts/setup" python3-venv
    python3 -m venv --clear "$folder"
    "$folder/bin/pip" install --quiet --disable-pip-version-check --no-compile --requirement "$2"
    cp "$2" "$folder/requirements.txt"
  fi >&2 </dev/null
  echo "$folder/bin"
)

# python_with NAME REQUIREMENTS prints an interpreter that has them: $TESSERA_PYTHON, if set.
python_with() {
  local bin
  [[ -n ${TESSERA_PYTHON:-} ]] || bin=$(venv "$@")
  echo "${TESSERA_PYTHON:-$bin/python}"
}

test_python() { python_with tests "$root/tests/requirements.txt"; }

# measure PYTHON MODULE ARGS... runs a module of scripts/measure on $TESSERA_BINARY, or a new build.
measure() {
  [[ -n ${TESSERA_BINARY:-} ]] || build tessera
  export TESSERA_BINARY=${TESSERA_BINARY:-$build_dir/bin/tessera}
  PYTHONPATH=$root/scripts${PYTHONPATH:+:$PYTHONPATH} exec "$1" -m "measure.$2" "${@:3}"
}
