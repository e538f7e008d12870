#!/usr/bin/env bash
# Starts a real one-node cluster, and runs a command beside it with KUBECONFIG set: scripts/node.sh COMMAND...
#
# It needs root, and the programs that make test-node and .ci/run install. The node's address is 10.77.0.1.
#
# From beside that node, scripts/node.sh --second COMMAND... starts another cluster, behind NAT, with the images that the
# first has by then. Its node is 10.78.0.1 and its domain is second.test. There, KUBECONFIG has the contexts of both.
#
# Everything runs in new network, mount and PID namespaces, and ends with them. No packet can leave. Cgroups are
# read-only there and the kubelet's global sysctls are masked, so the host is not changed and no resource limit is enforced.
set -euo pipefail

scripts=$(cd "$(dirname "$0")" && pwd)
root=$(dirname "$scripts")
node=node node_ip=10.77.0.1 domain=cluster.local second=false
if [[ ${1:-} == --second ]]; then
  node=second node_ip=10.78.0.1 domain=second.test second=true
fi

require_programs() {
  local program
  for program in etcd kube-{apiserver,controller-manager,scheduler,proxy} kubelet kubectl coredns \
    containerd ctr runc buildah busybox haproxy iptables nft ip nsenter openssl /usr/lib/cni/bridge; do
    command -v "$program" >/dev/null || { echo "$0: $program is not installed (see docs/testing.md)" >&2 && exit 1; }
  done
}

isolate() {
  local hierarchy setting folder
  mount --make-rprivate /
  for hierarchy in $(awk '$3 ~ /^cgroup/ {print $2}' /proc/mounts); do
    mount -o remount,bind,ro "$hierarchy"
  done
  # The kubelet sets these unless it reads the value that it wants.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    local name=${setting%=*}
    echo "${setting#*=}" >"${name//\//-}"
    [[ ! -e /proc/sys/$name ]] || mount --bind "${name//\//-}" "/proc/sys/$name"
  done
  for folder in /run /var/lib /var/log /var/tmp; do
    mount -t tmpfs tmpfs $folder
  done
  mount --make-rshared /
  hostname $node
  touch /run/beside-$node
  ip link set lo up
  if ! $second; then # the second has its up0 from nat.sh
    ip link add up0 type bridge
    ip address add $node_ip/24 dev up0
    ip link set up0 up
    ip route add default dev up0
  fi
  echo 1 >/proc/sys/net/ipv4/ip_forward
}

configure() {
  local file
  for file in "$scripts"/node/config/*; do
    sed "s|@DIR@|$TEST_NODE_DIR|g; s|@NODE@|$node|g; s|@NODE_IP@|$node_ip|g; s|@DOMAIN@|$domain|g" "$file" >"${file##*/}"
  done
  chmod +x runc-no-cgroups
  mkdir cni
  mv pods.conflist cni/
  openssl genrsa -out service-accounts.key 2048
  echo admin,admin,1,system:masters >tokens.csv
}

start() { "$@" >"$1.log" 2>&1 & }

await() {
  local deadline=$((SECONDS + 300))
  until "$@"; do
    ((SECONDS < deadline)) || return
    sleep 0.5
  done
}

provide_images() {
  local archive
  if $second; then
    for archive in ../archives/*.tar; do
      ctr --namespace k8s.io images import "$archive"
    done
  else
    "$scripts/node/base-images.sh"
  fi
}

start_cluster() {
  start containerd --config containerd.toml
  start etcd --unsafe-no-fsync
  start kube-apiserver --etcd-servers=http://127.0.0.1:2379 --cert-dir=certs --advertise-address=$node_ip \
    --service-cluster-ip-range=10.96.0.0/16 --authorization-mode=RBAC --token-auth-file=tokens.csv \
    --service-account-issuer=https://kubernetes.default.svc --service-account-key-file=service-accounts.key \
    --service-account-signing-key-file=service-accounts.key --kubelet-preferred-address-types=InternalIP
  await ctr version
  provide_images
  await kubectl get --raw /readyz
  start kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port=0 \
    --service-account-private-key-file service-accounts.key --root-ca-file certs/apiserver.crt \
    --flex-volume-plugin-dir volume-plugins
  start kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port=0
  start kubelet --kubeconfig "$KUBECONFIG" --config kubelet.yaml --node-ip $node_ip
  # Zero leaves the kernel's settings, which the whole machine shares, alone.
  start kube-proxy --kubeconfig "$KUBECONFIG" --proxy-mode nftables --cluster-cidr 10.244.0.0/24 --oom-score-adj=0 \
    --conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0
  start coredns -conf Corefile
  await kubectl wait node/$node --for=condition=Ready
}

# After a failure, only the logs are kept.
clean_up() {
  if (($1 == 0)); then
    rm -rf "$TEST_NODE_DIR"
  else
    find "$TEST_NODE_DIR" -mindepth 1 -maxdepth 2 ! -name '*.log' ! -path "$TEST_NODE_DIR/second" -prune -exec rm -rf {} +
    echo "$0: the node's logs are in $TEST_NODE_DIR" >&2
  fi
}

namespaces=(--mount --pid --uts --ipc --fork --kill-child --mount-proc)

# The script runs itself again in the new namespaces, where it is the first process.
if [[ $$ != 1 || -z ${TEST_NODE_DIR:-} ]]; then
  [[ -n ${1:-} && $* != --second ]] || { echo "usage: $0 [--second] COMMAND..." >&2 && exit 2; }
  ((EUID == 0)) || { echo "$0 needs root" >&2 && exit 1; }
  if $second; then
    # Anywhere else, nat.sh would change the host's network.
    [[ -e /run/beside-node ]] || { echo "$0 --second runs only beside a first node: start one with $0 bash" >&2 && exit 1; }
    export TEST_NODE_DIR=$TEST_NODE_DIR/second KUBECONFIG=$TEST_NODE_DIR/second/kubeconfig
    source "$scripts/node/nat.sh"
    connect_second_network
    trap disconnect_second_network EXIT
    rm -rf "$TEST_NODE_DIR"
    mkdir "$TEST_NODE_DIR"
    nsenter --net=$second_network unshare "${namespaces[@]}" "$0" "$@"
    exit
  fi
  export PATH=$scripts/node/bin:${KUBEBUILDER_ASSETS:+$KUBEBUILDER_ASSETS:}$root/.tools/bin:$PATH:/usr/sbin
  require_programs
  go -C "$root" mod download # there is no network inside
  TEST_NODE_DIR=$(mktemp -d)
  export TEST_NODE_DIR KUBECONFIG=$TEST_NODE_DIR/kubeconfig KUBECACHEDIR=$TEST_NODE_DIR/kubectl
  trap 'clean_up $?' EXIT
  unshare --net "${namespaces[@]}" "$0" "$@"
  exit
fi

(
  cd "$TEST_NODE_DIR"
  trap 'echo "$0: the node did not start: see start.log" >&3' ERR
  set -E
  isolate
  configure
  start_cluster
) 3>&2 >"$TEST_NODE_DIR/start.log" 2>&1
if $second; then
  shift
  KUBECONFIG+=:$TEST_NODE_DIR/../kubeconfig
fi
"$@"
exit # not exec: the first process must stay to reap orphans
