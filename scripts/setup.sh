#!/bin/sh
# Installs whatever the demo and the tests still lack. Quick when nothing is missing.
set -eu
cd "$(dirname "$0")/.."

has() { command -v "$1" >/dev/null 2>&1; }

# TensorFlow, at the version that onnx2tf pins, has wheels for nothing newer than Python 3.12.
find_python() {
    for python in python3 python3.12 python3.11; do
        "$python" -c 'import ensurepip, sys; sys.exit(not (3, 11) <= sys.version_info < (3, 13))' 2>/dev/null &&
            echo "$python" && return
    done
    return 1
}

missing_packages() {
    [ -x .venv/bin/python ] || find_python >/dev/null || echo python3 python3-venv ca-certificates
    echo '#include <stdio.h>' | cc -E - >/dev/null 2>&1 || echo gcc libc6-dev
    echo '#include <string.h>' | arm-none-eabi-gcc -E - >/dev/null 2>&1 || echo gcc-arm-none-eabi libnewlib-arm-none-eabi
    has cmake || echo cmake
    has ninja || echo ninja-build
    has qemu-system-arm || echo qemu-system-arm
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

install_packages() {
    packages=$(missing_packages | xargs)
    [ -n "$packages" ] || return 0
    # shellcheck disable=SC2086 # The list is meant to be split.
    has apt-get && as_root apt-get update -qq &&
        as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $packages &&
        return
    echo "Please install these, or their equivalents on this system: $packages." >&2
    echo "Without the cross compiler and QEMU, firmware is checked with the host's compiler only." >&2
}

create_venv() {
    if python=$(find_python); then
        "$python" -m venv .venv
        return
    fi
    echo "Training needs Python 3.11 or 3.12, and neither is here. Fetching 3.12 with uv." >&2
    bootstrap=$(mktemp -d)
    trap 'rm -r "$bootstrap"' EXIT
    python3 -m venv "$bootstrap"
    "$bootstrap/bin/pip" install --quiet uv
    "$bootstrap/bin/uv" venv --seed --python 3.12 .venv
}

install_packages
[ -x .venv/bin/python ] || create_venv
if ! cmp -s pyproject.toml .venv/installed.toml; then
    echo "Installing tinyseg, PyTorch and TensorFlow into .venv. The first time, this takes some minutes." >&2
    .venv/bin/python -m pip install --quiet --editable '.[train,dev]'
    cp pyproject.toml .venv/installed.toml
fi
