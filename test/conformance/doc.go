// Package conformance runs the Gateway API's conformance suite, unmodified, against postern
// gateway-api as manifests/components/gateway-api installs it. Run it with make conformance.
//
// etcd, kube-apiserver, kube-controller-manager, kube-proxy and HAProxy are real. The test stands
// in for the scheduler, the kubelet and the container runtime. There is no load balancer and no
// DNS: Gateways are reached at their ClusterIPs. It needs Linux, ip, nft, and either root or the
// right to make a user namespace.
//
// It is a module of its own, so that the suite's dependencies are not postern's, and it imports
// nothing of postern.
package conformance
