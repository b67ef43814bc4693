#!/bin/sh
# A machine's user data. The agent puts the values of GUEST, PROGRAMS_URL, PROGRAMS_SHA256 and MACHINE in
# place of the next line. None of them holds anything of a pod's.
: "${GUEST:?}" "${MACHINE:?}" "${PROGRAMS_URL?}" "${PROGRAMS_SHA256?}"
set -eu
dir=/var/lib/holdfast
mkdir -p "$dir/programs"
chmod 700 "$dir"
cd "$dir"
printf %s "$GUEST" >guest.json
printf %s "$MACHINE" >machine.sh

retry() { until "$@"; do sleep 5; done; }

# add DEBIAN_PACKAGE RPM_PACKAGE
add() {
  if command -v apt-get >/dev/null; then
    retry apt-get update -qq
    retry env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$1"
  else
    retry dnf install -y -q "$2"
  fi
}
command -v containerd >/dev/null || add containerd containerd
[ -x /usr/lib/cni/ptp ] || [ -x /usr/libexec/cni/ptp ] || [ -x /opt/cni/bin/ptp ] || add containernetworking-plugins cni-plugins
! grep -q '"dedicated":true' guest.json || command -v iptables >/dev/null || add iptables iptables-nft

if [ -n "$PROGRAMS_URL" ]; then
  architecture=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
  retry curl --fail --silent --show-error --location --proto-redir =https --output programs.tar \
    "$(printf %s "$PROGRAMS_URL" | sed "s/{arch}/$architecture/g")"
  sum=$(sha256sum programs.tar | cut -d ' ' -f 1)
  case ",${PROGRAMS_SHA256:-$sum}," in
  *",$sum,"*) ;;
  *)
    echo "holdfast: the programs have the SHA-256 $sum, which --ec2-programs-sha256 does not name" >&2
    exit 1
    ;;
  esac
  tar -xf programs.tar -C programs
  rm programs.tar
fi

[ -d /run/systemd/system ] || exec sh machine.sh
systemctl disable --now containerd kubelet 2>/dev/null || systemctl disable --now containerd || true
cat >/etc/systemd/system/holdfast.service <<UNIT
[Unit]
Wants=network-online.target
After=network-online.target
[Service]
ExecStart=/bin/sh $dir/machine.sh
Delegate=yes
TasksMax=infinity
LimitNOFILE=1048576
OOMPolicy=continue
[Install]
WantedBy=multi-user.target
UNIT
systemctl enable --now --no-block holdfast
