#!/bin/sh
# One real node. A kubelet assumes that it owns the machine, so it is given a machine of its own.
#
#   node.sh boot CGROUP...  join the node's cgroups, then enter new namespaces rooted there
#   node.sh init            be PID 1 of those namespaces; killing it is a power cut
#
# The caller has entered the node's network namespace and set the NODE_* variables.
set -eu
: "${NODE_NAME:?}" "${NODE_IP:?}" "${NODE_DIR:?}" "${NODE_LOGS:?}" "${NODE_IMAGE:?}" "${NODE_POD_RANGE:?}"
: "${NODE_KUBELET:?}" "${NODE_KUBE_PROXY:?}"

if [ "$1" = boot ]; then
  shift
  for cgroup; do echo $$ >"$cgroup/cgroup.procs"; done
  exec unshare --pid --mount --cgroup --uts --ipc --propagation private --mount-proc --kill-child sh "$0" init
fi

if [ $$ != 1 ]; then
  echo "refusing to run outside a PID namespace of its own" >&2
  exit 1
fi
echo "$NODE_NAME" >/proc/sys/kernel/hostname
mount --make-rshared /
for path in /run /var/log /var/lib; do mount -t tmpfs tmpfs "$path"; done

# A fresh /sys shows this node's interfaces, and fresh cgroup mounts show only its subtree.
hierarchies=$(grep -E '^[^ ]+ /sys/fs/cgroup[^ ]* cgroup2? ' /proc/mounts)
aliases=$(find /sys/fs/cgroup -maxdepth 1 -type l -printf '%l %p\n')
umount -l /sys
mount -t sysfs sysfs /sys
mount -t tmpfs tmpfs /sys/fs/cgroup
echo "$hierarchies" | while read -r _ path kind options _; do
  mkdir -p "$path"
  mount -t "$kind" -o "$options" cgroup "$path"
done
echo "$aliases" | while read -r target path; do
  [ -z "$path" ] || ln -s "$target" "$path"
done
if [ -f /sys/fs/cgroup/cgroup.controllers ]; then
  # cgroup v2 hands controllers down only from a group that holds no process.
  mkdir /sys/fs/cgroup/init
  # The parent, unshare, is outside this PID namespace; the lab moves it once this group exists.
  echo 1 >/sys/fs/cgroup/init/cgroup.procs
  controllers=$(sed 's/[^ ][^ ]*/+&/g' /sys/fs/cgroup/cgroup.controllers)
  until echo "$controllers" >/sys/fs/cgroup/cgroup.subtree_control; do sleep 0.2; done
fi

# No namespace covers these settings, and the kubelet overwrites them. It gets copies.
mkdir /run/sysctl
for setting in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
  kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
  [ -e "/proc/sys/$setting" ] || continue
  cat "/proc/sys/$setting" >"/run/sysctl/${setting##*/}"
  mount --bind "/run/sysctl/${setting##*/}" "/proc/sys/$setting"
done

supervise() {
  log=$NODE_LOGS-$1.log
  shift
  while :; do
    "$@" >>"$log" 2>&1 || true
    sleep 0.5
  done
}

supervise containerd containerd --config "$NODE_DIR/containerd.toml" &
until [ -S /run/containerd/containerd.sock ] && ctr --namespace k8s.io images import "$NODE_IMAGE"; do
  sleep 0.1
done
supervise kubelet "$NODE_KUBELET" --config "$NODE_DIR/kubelet.json" --kubeconfig "$NODE_DIR/kubelet.kubeconfig" \
  --root-dir "$NODE_DIR/kubelet" --cert-dir "$NODE_DIR/pki" --node-ip "$NODE_IP" &
# The conntrack table's size is machine-wide too; 0 leaves it alone.
supervise kube-proxy "$NODE_KUBE_PROXY" --kubeconfig "$NODE_DIR/kube-proxy.kubeconfig" --proxy-mode nftables \
  --cluster-cidr "$NODE_POD_RANGE" --conntrack-max-per-core 0 &
wait
