#!/usr/bin/env bash
# Fills a directory with all that the image holds: the binary, rsync, their libraries and the public authorities.
set -euo pipefail
[[ $# == 2 && -x $1 ]] || { echo "usage: $0 HOLDFAST_BINARY DIRECTORY" >&2; exit 2; }
binary=$1 root=$2

rsync=$(command -v rsync) || { echo "the image holds rsync, which copies the data of a move; install it" >&2; exit 1; }
install -D -m 755 "$binary" "$root/holdfast"
install -D -m 755 "$rsync" "$root/usr/bin/rsync"
notice=/usr/share/doc/rsync/copyright
[[ ! -f $notice ]] || install -D -m 644 "$notice" "$root$notice"
# For a static binary, ldd fails and names no library.
for library in $({ ldd "$binary" || true; ldd "$rsync"; } | grep -o '/[^ ]*'); do
  install -D -m 755 "$library" "$root$library"
done
# Only a remote whose kubeconfig names no authority needs these.
authorities=/etc/ssl/certs/ca-certificates.crt
[[ ! -f $authorities ]] || install -D -m 644 "$authorities" "$root$authorities"
