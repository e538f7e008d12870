# Sourced by scripts/node.sh --second, in the first node's network. It puts a router between the nodes:
#
#   first node, 198.51.100.1 -- 198.51.100.2, router, 10.78.0.2 -- 10.78.0.1, second node
#
# Both clusters use the same ranges for pods and Services, so an address of one is of no use in the other.

router_network=/run/router-network
second_network=/run/second-network

in_router() { nsenter --net=$router_network "$@"; }
in_second() { nsenter --net=$second_network "$@"; }

# masquerade INTERFACE prints the rules that give what leaves by it the interface's address.
masquerade() {
  cat <<END
table ip leaving {
  chain postrouting {
    type nat hook postrouting priority srcnat
    oifname $1 masquerade
  }
}
END
}

connect_second_network() {
  local network
  ip link add wan0 type veth peer name outside # fails if a second node is running
  for network in $router_network $second_network; do
    touch "$network"
    unshare --net="$network" true
  done
  ip link set outside netns $router_network
  in_router ip link add inside type veth peer name up0 netns $second_network

  in_router ip -batch - <<END
address add 198.51.100.2/24 dev outside
address add 10.78.0.2/24 dev inside
link set outside up
link set inside up
route add default via 198.51.100.1
END
  in_router nft --file - <<END
table ip router {
  chain forward {
    type filter hook forward priority filter
    iifname outside ct state != { established, related } reject with icmp type admin-prohibited
  }
}
END
  masquerade outside | in_router nft --file -
  in_router sh -c 'echo 1 >/proc/sys/net/ipv4/ip_forward'

  in_second ip -batch - <<END
address add 10.78.0.1/24 dev up0
link set up0 up
route add default via 10.78.0.2
END
  masquerade up0 | in_second nft --file -

  # The first node has a route to the second, so that only the router stops it.
  ip -batch - <<END
address add 198.51.100.1/24 dev wan0
link set wan0 up
route add 10.78.0.0/24 via 198.51.100.2
END
  masquerade wan0 | nft --file -
}

disconnect_second_network() {
  ip link delete wan0
  nft delete table ip leaving
  umount $router_network $second_network
}
