#!/bin/sh
# The init of a local machine, behind its fence. Descriptor 9 is the host's network namespace.
set -eu
: "${NAME:?}" "${BRIDGE:?}" "${PORT:?}" "${MAC:?}" "${ADDRESS:?}" "${GATEWAY:?}"

echo "$NAME" >/proc/sys/kernel/hostname
ip link add eth0 address "$MAC" type veth peer name "$PORT" netns /proc/self/fd/9
nsenter --net=/proc/self/fd/9 ip link set "$PORT" master "$BRIDGE" up
exec 9<&-
ip link set lo up
ip address add "$ADDRESS" dev eth0
ip link set eth0 up
ip route add default via "$GATEWAY"
# No cloud routes the pod's address here, so the machine answers for it.
echo 1 >/proc/sys/net/ipv4/conf/eth0/proxy_arp
echo 0 >/proc/sys/net/ipv4/neigh/eth0/proxy_delay

# The fence may hide the working directory, so nothing may turn it into a path.
mkdir /var/lib/holdfast
mount --no-canonicalize --bind disk /var/lib/holdfast
# The host's own resolver may listen on a loopback that is not ours.
resolver=$(readlink -m /etc/resolv.conf)
case $resolver in /run/*) mkdir -p "${resolver%/*}" && : >"$resolver" ;; esac
[ ! -e "$resolver" ] || mount --no-canonicalize --bind resolv.conf "$resolver"
exec sh ./user-data.sh
