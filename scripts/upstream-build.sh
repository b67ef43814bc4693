#!/usr/bin/env bash
# Builds Kubernetes' e2e.test, and stand-ins for the images that it runs, from Debian's source package.
# It leaves e2e.test, ginkgo and images.tar in the directory, and repeats nothing that is done.
set -euo pipefail
[[ $# == 1 ]] || { echo "usage: $0 DIRECTORY" >&2; exit 2; }
out=$(realpath -m "$1")
# Later packages hold only kubectl.
version=1.20.2
source=pool/main/k/kubernetes/kubernetes_1.20.5+really$version.orig.tar.gz
digest=b83c0780efb182d928dc63d46488a847f161f04e40a94b96bf5247dd671ecdfc
tree=$out/src/k8s.io/kubernetes

fetch() {
  local mirror
  # shellcheck disable=SC2016 # The variable is apt's.
  mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -1)}
  [[ $mirror ]] || { echo "set DEBIAN_MIRROR to the URL of a Debian mirror" >&2; exit 1; }
  mkdir -p "$tree"
  curl --fail --silent --show-error --output "$out/source.tar.gz" "${mirror%/}/$source"
  sha256sum --check --quiet <<<"$digest $out/source.tar.gz"
  tar --extract --file "$out/source.tar.gz" --directory "$tree" --strip-components=1
  # The package lacks this generated file. The tests read their files from the tree instead.
  cat >"$tree/test/e2e/generated/bindata.go" <<END
package generated

import "os"

func Asset(name string) ([]byte, error) { return os.ReadFile("$tree/" + name) }
func AssetNames() []string              { return nil }
END
}

compile() (
  [[ -x $out/go/bin/go ]] || micromamba create --yes --quiet --prefix "$out/go" --channel conda-forge go-nocgo=1.19
  export PATH=$out/go/bin:$PATH GOPATH=$out GOCACHE=$out/go-cache GO111MODULE=off CGO_ENABLED=0
  cd "$tree"
  # Without optimisation it takes a third of the time.
  flags=('-gcflags=all=-N -l' "-ldflags=-s -w -X k8s.io/kubernetes/vendor/k8s.io/component-base/version.gitVersion=v$version")
  go build "${flags[@]}" -o "$out/agnhost" ./test/images/agnhost
  go build "${flags[@]}" -o "$out/ginkgo" ./vendor/github.com/onsi/ginkgo/ginkgo
  go build "${flags[@]}" -o "$out/nnp" ./test/images/nonewprivs
  go test -vet=off -c "${flags[@]}" -o "$out/e2e.test" ./test/e2e
  rm -rf "$GOCACHE"
)

# Takes a program of this machine and its path in the images.
add() {
  local program
  program=$(command -v "$1") || { echo "$1 is missing; apt-get install busybox bind9-dnsutils curl netcat-openbsd" >&2; exit 1; }
  install -D "$program" "$root$2"
  for library in $(ldd "$program" | grep -o '/[^ ]*' || true); do install -D "$library" "$root$library"; done
}

# Takes a name and the JSON of its configuration. All images share one layer.
image() {
  local file=${1//[\/:]/-}.json
  cat >"$work/$file" <<END
{"architecture": "$(dpkg --print-architecture)", "os": "linux", "rootfs": {"type": "layers", "diff_ids": ["sha256:$layer"]},
 "config": {"Labels": {"name": "$1"}, "Env": ["PATH=/usr/local/bin:/bin"], $2}}
END
  manifests+=("{\"Config\": \"$file\", \"RepoTags\": [\"$1\"], \"Layers\": [\"layer.tar\"]}")
}

pack() {
  work=$(mktemp -d) root=$work/root manifests=()
  trap 'rm -rf "$work"' EXIT
  add busybox /bin/busybox
  for applet in $(busybox --list | grep -vx busybox); do ln -s busybox "$root/bin/$applet"; done
  for program in dig curl getent; do add $program /usr/local/bin/$program; done
  add nc.openbsd /usr/local/bin/nc
  add bash /bin/bash
  install "$out/agnhost" "$root/agnhost"
  ln -s agnhost "$root/agnhost-2"
  install -m 4755 "$out/nnp" "$root/usr/local/bin/nnp"
  cp "$tree"/test/images/agnhost/porter/localhost.{crt,key} "$root"
  pages=/usr/local/apache2/htdocs
  mkdir -p "$root"/{etc,uploads,var/log,var/run,$pages}
  mkdir -m 1777 "$root/tmp"
  echo 'It works!' >"$root$pages/index.html"
  echo 'root:x:0:0::/:/bin/sh' >"$root/etc/passwd"
  echo 'root:x:0:' >"$root/etc/group"
  tar --create --owner=0 --group=0 --file "$work/layer.tar" --directory "$root" .
  rm -rf "$root"
  layer=$(sha256sum "$work/layer.tar" | cut -d' ' -f1)

  until_stopped() { echo "\"Cmd\": [\"sh\", \"-c\", \"trap 'exit 0' TERM; $1 & wait\"]"; }
  image k8s.gcr.io/e2e-test-images/agnhost:2.21 '"Entrypoint": ["/agnhost"], "Cmd": ["pause"]'
  image k8s.gcr.io/pause:3.2 "$(until_stopped 'sleep 2147483647')"
  image docker.io/library/busybox:1.29 '"Cmd": ["sh"]'
  for server in httpd:2.4.3{8,9}-alpine nginx:1.1{4,5}-alpine; do
    image "docker.io/library/$server" "$(until_stopped "httpd -f -h $pages")"
  done
  image gcr.io/kubernetes-e2e-test-images/jessie-dnsutils:1.0 '"Cmd": ["bash"]'
  image gcr.io/kubernetes-e2e-test-images/nonewprivs:1.0 '"Cmd": ["nnp"]'
  image gcr.io/kubernetes-e2e-test-images/nonroot:1.0 '"User": "1234", "Cmd": ["bash"]'
  (IFS=,; echo "[${manifests[*]}]") >"$work/manifest.json"
  (cd "$work" && tar --create --file "$out/images.part" -- *)
  mv "$out/images.part" "$out/images.tar"
}

[[ -f $tree/test/e2e/generated/bindata.go ]] || fetch
[[ -x $out/e2e.test ]] || compile
[[ -f $out/images.tar ]] || pack
