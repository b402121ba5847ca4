# What the checks in a clean Debian root share. Source it after setup.sh.
# shellcheck shell=bash

# Runs the calling script again, with a new root's path as its first argument, and exits. Only that run's namespaces
# have the root's /proc, so removing the root cannot reach through a mount.
run_again_isolated() {
  ((EUID == 0)) || fail "debootstrap and chroot need root."
  local isolated=(unshare --mount --propagation private --pid --fork --kill-child)
  "${isolated[@]}" true || fail "this machine does not allow new namespaces."
  install_missing debootstrap:debootstrap
  scratch=$(mktemp --directory --tmpdir convtune-root.XXXXXX)
  trap 'rm -rf --one-file-system "$scratch"' EXIT
  setpriv --pdeathsig KILL "${isolated[@]}" bash "scripts/${0##*/}" "$scratch/root"
  exit
}

# From this machine's own mirror and release. The first argument is the root's path, and the rest go to debootstrap.
make_clean_root() {
  root=${1:?must not be the first process of a container; start it from a shell}
  log=$root.log
  local mirror release proxy=''
  # shellcheck disable=SC2016
  read -r mirror release < <(apt-get indextargets --format '$(REPO_URI) $(CODENAME)' 'Label: Debian' 'Identifier: Packages') ||
    fail "apt knows no Debian mirror. Run this on Debian, after apt-get update."
  eval "$(apt-config shell proxy Acquire::http::Proxy)"
  [[ -z $proxy ]] || export http_proxy=$proxy

  say "Making a clean root of Debian $release"
  debootstrap --variant=minbase "${@:2}" "$release" "$root" "$mirror" >"$log" 2>&1 ||
    fail "debootstrap failed: $(tail "$log")"
  [[ -z ${http_proxy:-} ]] || echo "Acquire::http::Proxy \"$http_proxy\";" >"$root/etc/apt/apt.conf.d/proxy"
  cp /etc/hosts "$root/etc/hosts"
  mount --types proc proc "$root/proc"
}

in_root() { chroot "$root" /usr/bin/env --ignore-environment PATH=/usr/sbin:/usr/bin "$@"; }
