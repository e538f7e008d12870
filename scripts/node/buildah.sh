# Sourced by the scripts that build the node's images. They run inside scripts/node.sh.

# Its store is the node's own, and it needs neither overlay mounts nor cgroups.
buildah() {
  BUILDAH_ISOLATION=chroot command buildah --root "$TEST_NODE_DIR/images" --runroot /run/buildah --storage-driver vfs "$@"
}

# load_image NAME hands an image to containerd, in place of a push to a registry and a pull from it. The archive
# stays, for a second node.
load_image() {
  local archive
  archive=$(mktemp -u "$TEST_NODE_DIR/image.XXXXXX")
  buildah push --quiet "$1" "docker-archive:$archive:$1"
  ctr --namespace k8s.io images import "$archive"
  mkdir -p "$TEST_NODE_DIR/archives"
  mv "$archive" "$TEST_NODE_DIR/archives/${1//[\/:]/-}.tar"
}
