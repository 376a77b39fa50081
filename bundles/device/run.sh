#!/bin/sh
# Checks and times this bundle's kernels, and writes results.txt next to this script, for `tune bundle --import`.
# With --emulator, such as qemu-aarch64, the kernels are only checked.
set -eu
if [ $# -eq 2 ] && [ "$1" = --emulator ]; then
  shift
elif [ $# -ne 0 ]; then
  echo "Usage: $0 [--emulator PROGRAM]" >&2
  exit 2
fi

CDPATH='' cd -- "$(dirname -- "$0")/bundle"
read -r required_architecture <machine
if [ $# -eq 0 ] && [ "$(uname -sm)" != "Linux $required_architecture" ]; then
  echo "This bundle is for Linux $required_architecture, and this machine is $(uname -sm)." >&2
  exit 3
fi
# Some copy methods drop the executable permission.
for program in batch_driver probe runner-*; do
  [ -x "$program" ] || chmod u+x "$program"
done
exec "$@" ./batch_driver "$@"
