#!/bin/sh
# Keeps a machine's three programs running. The guest writes the settings of the other two.
set -eu
dir=/var/lib/holdfast
cd "$dir"
PATH=$dir/programs:$PATH:/usr/local/sbin:/usr/sbin:/sbin

supervise() {
  log=$dir/$1.log
  while :; do
    "$@" >>"$log" 2>&1 || true
    sleep 0.5
  done
}
await() { until "$@"; do sleep 0.05; done; }

# A cloud maps a public address only to the machine's own, and Docker, if the image has it, drops what is forwarded.
if grep -q '"dedicated":true' guest.json && iptables -t nat -N HOLDFAST; then
  for private in 10.0.0.0/8 100.64.0.0/10 172.16.0.0/12 192.168.0.0/16; do
    iptables -t nat -A HOLDFAST -d "$private" -j RETURN
  done
  iptables -t nat -A HOLDFAST -o lo -j RETURN
  iptables -t nat -A HOLDFAST -j MASQUERADE
  iptables -t nat -A POSTROUTING -j HOLDFAST
  iptables -I FORWARD -j ACCEPT
  # Google's metadata server has no hop limit, and would show the pod this machine's key. It also answers for names.
  ! grep -qs Google /sys/class/dmi/id/sys_vendor || iptables -I FORWARD -d 169.254.169.254 -p tcp ! --dport 53 -j REJECT
fi

supervise holdfast guest --dir "$dir" &
await test -e containerd.toml
supervise containerd --config containerd.toml &
await test -S /run/containerd/containerd.sock
await ctr --namespace k8s.io images import pause.tar
for image in programs/images/*; do
  [ ! -e "$image" ] || ctr --namespace k8s.io images import "$image" || true
done
await test -e kubelet.json
# The guest takes the kubelet's Events from its log.
set -- --vmodule=event=3
[ ! -e providers.json ] || set -- "$@" --image-credential-provider-config "$dir/providers.json" --image-credential-provider-bin-dir "$dir/providers"
# A static pod has no pull secrets, so the guest puts them where the kubelet looks for its own.
HOME=/run/holdfast/pod/volumes supervise kubelet --config kubelet.json --root-dir "$dir/kubelet" \
  --cert-dir "$dir/pki" --hostname-override machine --node-ip "$(cat address)" "$@" &
wait
