# The set-up that the scripts share. Source it; it moves to the project's root.
# shellcheck shell=bash
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

say() { printf '==> %s\n' "$*" >&2; }

fail() {
  printf 'error: %s\n' "$1" >&2
  exit "${2:-1}"
}

# Each argument is a Debian package, or PACKAGE:COMMAND if having the command from elsewhere will do.
install_missing() {
  local wanted missing=() as_root=()
  for wanted in "$@"; do
    if [[ $wanted == *:* ]]; then
      command -v "${wanted#*:}" >/dev/null || missing+=("${wanted%%:*}")
    elif [[ $(dpkg-query --show --showformat='${db:Status-Status} ' "$wanted" 2>/dev/null) != installed* ]]; then
      missing+=("$wanted")
    fi
  done
  ((${#missing[@]})) || return 0

  if ! command -v apt-get >/dev/null; then
    say "This is not Debian or Ubuntu. If the next step fails, install your system's equivalents of: ${missing[*]}"
    return 0
  fi
  say "Missing packages, to be installed with apt-get: ${missing[*]}"
  if ((EUID != 0)); then
    { command -v sudo >/dev/null && sudo true; } || fail "installing packages needs root, and you cannot use sudo here.
As root, run: apt-get update && apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  "${as_root[@]}" apt-get -qq update || say "Some package lists could not be updated; using those at hand"
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "${missing[@]}" >&2 ||
    fail "could not install ${missing[*]}. On Ubuntu, some are in the universe repository."
}

# For scripts/with-slurm. Not where systemd would start the daemons, nor beside a GPU, which may be a real cluster's.
install_slurm() {
  if ((EUID != 0)) || [[ -d /run/systemd/system ]] || has_gpu; then return 0; fi
  (install_missing slurmctld:slurmctld slurmd:slurmd slurm-client:sbatch munge:munged iproute2:ip) ||
    say "The tests that need Slurm will skip"
}

has_gpu() { [[ $(nvidia-smi --list-gpus 2>/dev/null) == GPU* ]]; }

# For the report's tests. Ubuntu has no such package.
install_browser() {
  ! command -v chromium >/dev/null || return 0
  (install_missing chromium-headless-shell:chromium-headless-shell fonts-dejavu-core) ||
    say "The tests that need a browser will skip"
}

# An environment keeps a copy of each requirements file that was installed into it.
is_installed() { cmp --silent "$2" "$1/${2##*/}"; }

# Makes the folder a conda environment with the packages of a requirements file. Fails where there is no micromamba.
install_conda_packages() {
  ! is_installed "$1" "$2" || return 0
  command -v micromamba >/dev/null || return 1
  say "Installing $2 into $1"
  rm -rf "$1"
  micromamba create --quiet --yes --prefix "$PWD/$1" --channel conda-forge --override-channels --file "$2" >&2 &&
    cp "$2" "$1/"
}

python_tools=build/python

# Adds the packages of a requirements file to the Python environment.
install_pip_packages() {
  ! is_installed $python_tools "$1" || return 0
  say "Installing $1 into $python_tools"
  $python_tools/bin/python -m pip install --quiet --disable-pip-version-check --requirement "$1"
  cp "$1" $python_tools/
}

# Makes the Python environment that the tests and the linters share.
install_python_tools() {
  local from_pip=scripts/test-requirements.txt
  # The conda packages are far smaller, but their PyTorch cannot use a GPU.
  if ! is_installed $python_tools $from_pip &&
    { has_gpu || ! install_conda_packages $python_tools scripts/test-conda-requirements.txt; }; then
    python3 -c 'import ensurepip' 2>/dev/null || install_missing python3-venv
    python3 -m venv --clear $python_tools
    install_pip_packages $from_pip
  fi
  install_pip_packages scripts/test-pip-requirements.txt
}

# Puts the toolkit's programs on PATH, where CMake and the tests look for them.
find_toolkit() {
  local root
  for root in "${CUDAToolkit_ROOT:-}" "${CUDA_HOME:-}" "${CUDA_PATH:-}"; do
    if [[ -n $root && -x $root/bin/nvcc ]]; then
      PATH=$root/bin:$PATH
      return 0
    fi
  done
  PATH=$PATH:/usr/local/cuda/bin
  command -v nvcc >/dev/null || fail "the CUDA Toolkit (12 or later) was not found; it is needed even without a GPU.
Add NVIDIA's package repository as https://developer.nvidia.com/cuda-downloads shows, then run
    sudo apt-get install cuda-toolkit
If it is installed outside /usr/local/cuda, set CUDA_HOME to its folder." 3
}

# Its wheel is only unpacked, for the headers, so any Python's will do. Without them `bench` has no cuDNN.
install_cudnn_frontend() {
  local folder=build/cudnn-frontend
  [[ ! -f $folder/include/cudnn_frontend.h ]] || return 0
  python3 -c 'import pip' 2>/dev/null || install_missing python3-pip
  PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet --disable-pip-version-check --no-deps --only-binary :all: \
    --python-version 3.11 --upgrade --target $folder nvidia-cudnn-frontend==1.14.1 >&2 ||
    say "cudnn-frontend could not be installed, so \`convtune bench\` will not compare with cuDNN"
}

build_folder=build

# The arguments go to CMake.
# shellcheck disable=SC2120
configure() {
  find_toolkit
  install_missing g++:g++ cmake:cmake ninja-build:ninja python3:python3 \
    libsqlite3-dev libcli11-dev nlohmann-json3-dev libfmt-dev libxxhash-dev libmagic-dev \
    libonnx-dev libprotobuf-dev protobuf-compiler:protoc libgtest-dev libgmock-dev librapidcheck-dev
  install_cudnn_frontend
  local generator=(-G Ninja)
  [[ ! -f $build_folder/CMakeCache.txt ]] || generator=()
  cmake -B $build_folder "${generator[@]}" "$@" --log-level=NOTICE >&2
}

# Builds CMake targets, after `configure`.
build() {
  say "Building $*"
  cmake --build $build_folder --parallel "$(nproc)" --target "$@" >&2
}
