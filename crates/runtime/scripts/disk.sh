#!/bin/sh
# disk.sh DEVICE ROOT NAME [GROUP]  has a disk's data appear as ROOT/NAME, which is the last step. It is safe to repeat.
set -eu
device=$1 target=$2/$3 whole=$2/.$3 group=${4:-}
# This may outlive the guest that has started it.
exec 9<"$device"
flock 9
mkdir -p "$whole" "$target"
if ! mountpoint -q "$whole"; then
  # blkid says the same of a device that it cannot read as of a blank one.
  head -c 1048576 "$device" >/dev/null
  verdict=0
  blkid -p "$device" >/dev/null || verdict=$?
  if [ "$verdict" = 2 ]; then
    if dumpe2fs -h -o superblock=32768 -o blocksize=4096 "$device" >/dev/null 2>&1; then
      echo "the file system on $device is damaged, and is not made anew; repair it with e2fsck -b 32768" >&2
      exit 1
    fi
    mkfs.ext4 -q -m 0 -b 4096 "$device"
  fi
  mount -t ext4 -o nosuid,nodev "$device" "$whole" 9<&-
fi
[ -d "$whole/data" ] || mkdir -m 777 "$whole/data"
# As with fsGroupChangePolicy: OnRootMismatch. The root is changed last.
if [ -n "$group" ] && [ "$(stat -c %g "$whole/data")" != "$group" ]; then
  find "$whole/data" -mindepth 1 -exec chgrp -h "$group" {} + ! -type l -exec chmod g+rwX {} + -type d -exec chmod g+s {} +
  chmod g+rwxs "$whole/data"
  chgrp "$group" "$whole/data"
fi
mountpoint -q "$target" || mount --bind "$whole/data" "$target"
