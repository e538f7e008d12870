// Package node tests the image and the shipped manifests under a real kubelet, containerd, CoreDNS
// and kube-proxy. Its tests have the build tag node, and run inside scripts/node.sh: use make test-node.
package node
