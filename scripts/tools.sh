#!/usr/bin/env bash
# Makes the named programs available: scripts/tools.sh etcd kube-apiserver
#
# A program in KUBEBUILDER_ASSETS or on PATH is used as it is. Any other is installed, at the
# version pinned here or in test/tools, into .tools/bin, where the Makefile and the test
# bed look for it. After changing a pin, remove .tools.
set -euo pipefail

kubernetes=1.34.3
envtest_kubernetes=1.34.1 # envtest is not built for every patch release
setup_envtest=0.25.3
coredns=1.8.4
kustomize=5.8.1
golangci_lint=2.12.2
nodejs=22.22.3

root=$(cd "$(dirname "$0")/.." && pwd)
tools=$root/.tools
bin=$tools/bin

available() {
  PATH=${KUBEBUILDER_ASSETS:+$KUBEBUILDER_ASSETS:}$bin:$PATH command -v "$1" >/dev/null
}

# from_conda PROGRAM PACKAGE VERSION
from_conda() {
  command -v micromamba >/dev/null || return
  local prefix=$tools/conda/$2-$3
  if [[ ! -x $prefix/bin/$1 ]]; then
    micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$2=$3" || return
  fi
  ln -sf "$prefix/bin/$1" "$bin/$1"
}

# from_debian PROGRAM PACKAGE only unpacks, so it needs no root and starts no service.
from_debian() {
  command -v apt-get >/dev/null || return
  local prefix=$tools/debian/$2
  mkdir -p "$prefix"
  (cd "$prefix" && apt-get download -qq "$2" && dpkg-deb --extract ./*.deb . && rm ./*.deb) || return
  ln -sf "$prefix/usr/bin/$1" "$bin/$1"
}

# from_envtest PROGRAM
from_envtest() {
  local assets
  assets=$(go run "sigs.k8s.io/controller-runtime/tools/setup-envtest@v$setup_envtest" \
    use "$envtest_kubernetes" --bin-dir "$tools/envtest" --print path) || return
  ln -sf "$assets/$1" "$bin/$1"
}

# from_source PACKAGE VERSION
from_source() {
  GOBIN=$bin go install "$1@v$2"
}

# node_with_packages PROGRAM makes a program that runs Node with the packages of test/tools/package.json.
node_with_packages() {
  command -v micromamba >/dev/null || return
  local prefix=$tools/conda/nodejs-$nodejs
  if [[ ! -x $prefix/bin/node ]]; then
    micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "nodejs=$nodejs" || return
  fi
  mkdir -p "$tools/npm"
  cp "$root"/test/tools/package{,-lock}.json "$tools/npm"
  (cd "$tools/npm" && PATH=$prefix/bin:$PATH npm ci --ignore-scripts --no-audit --no-fund --silent) || return
  cat >"$bin/$1" <<END
#!/bin/sh
tools=\$(dirname "\$0")/..
NODE_PATH=\$tools/npm/node_modules exec "\$tools/conda/nodejs-$nodejs/bin/node" "\$@"
END
  chmod +x "$bin/$1"
}

install_program() {
  case $1 in
    # conda-forge has only etcd 3.4, on which the API server fails some watches.
    etcd) go build -C "$root/test/tools" -o "$bin/etcd" go.etcd.io/etcd/server/v3 ;;
    kube-apiserver) from_conda "$1" kubernetes-server $kubernetes || from_envtest "$1" ;;
    kube-controller-manager | kube-scheduler | kubelet | kube-proxy) from_conda "$1" kubernetes-server $kubernetes ;;
    coredns) from_conda "$1" coredns $coredns ;;
    kubectl) from_conda "$1" kubernetes-client $kubernetes || from_envtest "$1" ;;
    kustomize) from_conda "$1" kustomize $kustomize || from_source sigs.k8s.io/kustomize/kustomize/v5 $kustomize ;;
    # conda-forge's Prometheus lacks it. Until Debian 13 it was part of the server's package.
    promtool) from_debian "$1" promtool 2>/dev/null || from_debian "$1" prometheus ;;
    oidc-node) node_with_packages "$1" ;;
    golangci-lint)
      from_conda "$1" golangci-lint $golangci_lint ||
        from_source github.com/golangci/golangci-lint/v2/cmd/golangci-lint $golangci_lint
      ;;
    *)
      echo "$0 has no recipe for $1" >&2
      return 1
      ;;
  esac
}

mkdir -p "$bin"
status=0
for program in "$@"; do
  available "$program" && continue
  echo "Installing $program into .tools/bin" >&2
  if ! install_program "$program" || ! available "$program"; then
    echo "Could not install $program: put it on PATH or in KUBEBUILDER_ASSETS" >&2
    status=1
  fi
done
exit $status
