#!/usr/bin/env bash
# Assembles images from this machine's programs, as the node reaches no registry: stand-ins for the Dockerfile's
# bases, and the image of the tests' own pods. scripts/node.sh runs it.
set -euo pipefail
cd "$(dirname "$0")/../.."
source scripts/node/buildah.sh

# base_name REPOSITORY prints the full name of one of the Dockerfile's bases.
base_name() {
  echo "docker.io/library/$(grep '^FROM' Dockerfile | grep -om1 "$1:[^ ]*")"
}

# new_container sets container, and rootfs to its files, which are a shell and its usual commands.
new_container() {
  container=$(buildah from scratch)
  rootfs=$(buildah mount "$container")
  mkdir -p "$rootfs"/{bin,tmp,usr/local/bin}
  cp "$(command -v busybox)" "$rootfs/bin/"
  busybox --list | grep -vx busybox | (cd "$rootfs/bin" && xargs -n1 ln -s busybox)
  buildah config --env PATH=/usr/local/go/bin:/usr/local/sbin:/usr/local/bin:/bin "$container"
}

# The builder mounts this machine's toolchain and caches into it. Its only CA root is one that the tests can sign with.
go_image() {
  new_container
  mkdir -p "$rootfs"/{root,usr/local/go,gomod,gocache,etc/ssl/certs}
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj '/CN=Stand-in for a public CA' \
    -keyout "$TEST_NODE_DIR/public-ca.key" -out "$TEST_NODE_DIR/public-ca.crt"
  cp "$TEST_NODE_DIR/public-ca.crt" "$rootfs/etc/ssl/certs/ca-certificates.crt"
  buildah config --env HOME=/root --env GOMODCACHE=/gomod --env GOCACHE=/gocache --env GOPROXY=off "$container"
  buildah commit --quiet --rm "$container" "$(base_name golang)"
}

haproxy_image() {
  local haproxy library
  haproxy=$(realpath "$(command -v haproxy)")
  new_container
  install -D "$haproxy" "$rootfs/usr/local/sbin/haproxy"
  for library in $(ldd "$haproxy" | grep -o '/[^ ]*'); do
    case $library in
      */ld-linux*) install -D "$library" "$rootfs$library" ;;
      *) install -D "$library" "$rootfs/usr/lib/${library##*/}" ;;
    esac
  done
  # The real base has this stop signal too, so the Dockerfile must undo it.
  buildah config --stop-signal SIGUSR1 "$container"
  buildah commit --quiet --rm "$container" "$(base_name haproxy)"
}

# Its default command makes it the pods' sandbox image too.
probe_image() {
  new_container
  CGO_ENABLED=0 go build -trimpath -buildvcs=false -o "$rootfs/usr/local/bin/probe" ./test/node/probe
  buildah config --cmd '["/bin/sleep", "2147483647"]' --user 65535 "$container"
  buildah commit --quiet --rm "$container" registry.test/probe:v1
  load_image registry.test/probe:v1
}

go_image
haproxy_image
probe_image
