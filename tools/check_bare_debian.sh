#!/usr/bin/env bash
set -euo pipefail

usage() {
  cat <<'END'
usage: sudo tools/check_bare_debian.sh FOLDER [root] [user] [deb]

Makes a minimal Debian 12 in FOLDER with debootstrap, and tries the last commit in fresh copies of it:

  root   ./dev demo and ./dev test, as root
  user   the same as a user with sudo
  deb    installs build/oarlock_*.deb (./dev package) with apt, and trains with the command

The copies share the ccache in FOLDER/ccache, so only the first build is a cold one.
END
}
(($# > 0 && EUID == 0)) && [[ $1 != -* ]] || { usage >&2 && exit 2; }

# What is mounted below disappears with this namespace.
[[ ${OARLOCK_OWN_MOUNTS:-} ]] || OARLOCK_OWN_MOUNTS=1 exec unshare --mount "$0" "$@"

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
mkdir -p "$1/ccache"
folder=$(cd "$1" && pwd -P)
shift
(($#)) || set -- root user
[[ -d $folder/bare ]] || debootstrap --variant=minbase bookworm "$folder/bare"

inside() {
  chroot "$tree" env -i PATH=/usr/local/bin:/usr/bin:/usr/sbin HOME=/root \
    PIP_CERT=/etc/trusted.crt "${passed_on[@]}" "$@"
}

make_tree() {
  tree=$(mktemp -d "$folder/tree.XXXXXX")
  cp -a "$folder/bare/." "$tree"
  # The network as this machine sees it.
  cp -L /etc/hosts /etc/resolv.conf "$tree/etc"
  cp -L /etc/ssl/certs/ca-certificates.crt "$tree/etc/trusted.crt"
  mkdir "$tree/ccache"
  mount --bind "$folder/ccache" "$tree/ccache"
  mount -t proc proc "$tree/proc"
  mount --rbind /dev "$tree/dev"
  mount --rbind /sys "$tree/sys"
}

remove_tree() {
  umount --recursive --lazy "$tree"/{ccache,proc,dev,sys}
  rm -rf --one-file-system "$tree"
}

# readme_commands [COMMAND PREFIX...]
readme_commands() {
  mkdir "$tree/srv/oarlock"
  git -C "$root" archive HEAD | tar -x -C "$tree/srv/oarlock"
  chmod -R a+rwX "$tree/srv/oarlock" "$folder/ccache"
  for command in demo test; do
    local start=$SECONDS
    inside "$@" env CCACHE_DIR=/ccache /srv/oarlock/dev "$command"
    echo "== ./dev $command passed in $((SECONDS - start)) s"
  done
}

as_root() { readme_commands; }

as_user() {
  inside apt-get update -qq
  inside apt-get install -y -qq sudo
  inside useradd --create-home newcomer
  echo 'newcomer ALL=(ALL) NOPASSWD: ALL' >"$tree/etc/sudoers.d/newcomer"
  readme_commands runuser -u newcomer --
}

as_deb() {
  cp "$root"/build/oarlock_*.deb "$tree/tmp/oarlock.deb"
  inside apt-get update -qq
  inside apt-get install -y -qq --no-install-recommends /tmp/oarlock.deb dataset-fashion-mnist
  inside oarlock train mlp --data /usr/share/datasets/fashion-mnist --epochs 1
}

mapfile -t passed_on < <(env | grep -iE '^(https?_proxy|no_proxy|PIP_INDEX_URL|LANG|JOBS|OARLOCK_WERROR)=')
for way; do
  echo "== $way"
  make_tree
  "as_$way"
  remove_tree
done
