#!/usr/bin/env bash
# Shows a grant, its revocation and an approval on this machine, with no cluster and no root.
# Usage: [STAY=1] scripts/demo.sh [PATH_TO_POSTERN]
#
# With STAY, the gateway and two users' portals then stay up.
#
# It needs only Go and OpenSSH's client, and keeps to the bash 3.2 of macOS.
set -euo pipefail

repo=$(cd "$(dirname "$0")/.." && pwd)
postern=${1:-$repo/bin/postern}
patience=20 # seconds

step() { printf '\n==> %s\n' "$*"; }
show() { sed 's/^/    /'; }

fail() {
  echo "demo: $*" >&2
  tail -n 20 "$work"/*.log >&2 2>/dev/null || true
  exit 1
}

clean_up() {
  local pid
  for pid in $(jobs -p); do kill "$pid" 2>/dev/null || true; done
  wait 2>/dev/null
  rm -rf "$work"
}

# wait_until WHAT COMMAND... repeats the command until it succeeds.
wait_until() {
  local what=$1 deadline=$((SECONDS + patience))
  shift
  until "$@"; do
    ((SECONDS < deadline)) || fail "gave up waiting until $what"
    sleep 0.05
  done
}

listening() { (: <>"/dev/tcp/127.0.0.1/$1") 2>/dev/null; }

# request PATH [PORT] asks a web server through ssh, and leaves the response on descriptor 3.
request() {
  exec 3<>"/dev/tcp/127.0.0.1/${2:-$local_port}"
  printf 'GET %s HTTP/1.0\r\n\r\n' "$1" >&3
}

# fetch PATH [PORT] prints the body of a page, or nothing if the connection is refused.
fetch() { (request "$@" && sed $'1,/^\r$/d' <&3) 2>/dev/null || true; }

page_loads() { [[ $(fetch /) == Hello* ]]; }

# publish NAME replaces a ConfigMap with standard input, in one step.
publish() {
  cat >"$work/staged"
  mv "$work/staged" "$work/configmaps/$1.yaml"
}

grant() { sed "s/127.0.0.1:8000/$web/" "$repo/examples/demo/alice-web.yaml"; }

start_web_server() {
  go -C "$repo" build -o "$work/web" ./examples/demo/web
  mkdir "$work/sockets"
  "$work/web" "$work"/sockets/{wiki,dashboards,orders} >"$work/web.log" 2>&1 &
  wait_until "the web server listens" test -s "$work/web.log"
  web=$(head -n 1 "$work/web.log")
}

start_gateway() {
  local user
  mkdir "$work/configmaps"
  for user in alice bob; do
    ssh-keygen -q -t ed25519 -N '' -C "$user@demo" -f "$work/$user"
    sed -e "s/alice/$user/" -e "s|ssh-ed25519 .*|$(cat "$work/$user.pub")|" "$repo/examples/demo/alice-key.yaml" | publish "$user-key"
  done
  sed "s|/run/postern|$work|g" "$repo/examples/demo/team.yaml" | publish team
  grant | publish alice-web

  "$postern" run --dir "$work/configmaps" --identity "$work/host_key" --socket-dir "$work/sockets" \
    --ssh-listen 127.0.0.1:0 --admin-listen 127.0.0.1:0 --drain-timeout 0s --log-format text \
    >"$work/audit.log" 2>"$work/gateway.log" &
  gateway_pid=$!
  wait_until "the gateway listens" grep -qs 'listening for SSH' "$work/gateway.log"
  gateway_port=$(sed -n 's/.*listening for SSH.*127.0.0.1:\([0-9]*\).*/\1/p' "$work/gateway.log")
}

# write_ssh_config keeps ssh from reading or writing the user's own files.
write_ssh_config() {
  echo "[127.0.0.1]:$gateway_port $(cat "$work/host_key.pub")" >"$work/known_hosts"
  cat >"$work/ssh_config" <<CONFIG
Host gateway 127.0.0.1
  HostName 127.0.0.1
  Port $gateway_port
  IdentityFile "$work/%r"
  IdentitiesOnly yes
  UserKnownHostsFile "$work/known_hosts"
  BatchMode yes
  ExitOnForwardFailure yes
CONFIG
}

# forward USER TARGET starts ssh -L from a free port, and sets port to that.
forward() {
  port=$((10000 + RANDOM % 20000))
  while listening "$port"; do port=$((port + 1)); done
  ssh -F "$work/ssh_config" -n -N -L "127.0.0.1:$port:$2" "$1@gateway" 2>>"$work/ssh.log" &
  wait_until "ssh listens" listening "$port"
}

# run_as USER COMMAND... shows and runs one of the gateway's commands, and sets output to its standard output.
run_as() {
  local user=$1
  shift
  echo "\$ ssh $user@gateway $*" | show
  output=$(ssh -F "$work/ssh_config" -n "$user@gateway" "$@" 2>"$work/command.log") || fail "the command failed"
  { [[ -z $output ]] || echo "$output"; } | cat - "$work/command.log" | show
}

show_approval() {
  local id
  forward alice "$work/sockets/orders"
  [[ -z $(fetch / "$port") ]] || fail "the orders are open without an approval"
  run_as alice request "unix://$work/sockets/orders" --for 1h --reason 'look up an order'
  id=$output
  run_as bob approve "$id"
  page=$(fetch / "$port")
  [[ $page == Hello* ]] || fail "the approval does not work"
  echo "$page" | show
  run_as alice withdraw "$id"
  [[ -z $(fetch / "$port") ]] || fail "the orders are open after the withdrawal"
}

show_three_ticks() {
  local line=
  until [[ $line == 'tick 3' ]]; do
    read -r -t "$patience" line <&3 || fail "the connection ended before anything was revoked"
    [[ $line != tick* ]] || echo "$line" | show
  done
}

# show_ticks_until_cut checks the elapsed time, because bash 3.2 reports a timeout and an end of input in the same
# way.
show_ticks_until_cut() {
  local line deadline=$((SECONDS + patience))
  while ((SECONDS < deadline)) && read -r -t "$patience" line <&3 2>/dev/null; do echo "$line" | show; done
  ((SECONDS < deadline)) || fail "the connection outlived its grant"
  exec 3<&-
}

stay_up() {
  local user
  step "The gateway is still running. Open both portals, ask for orders in one, and approve in the other:"
  for user in alice bob; do
    forward "$user" postern:80
    echo "$user: http://localhost:$port" | show
  done
  step "Things to try in another terminal:"
  show <<TIPS
cd $work
ssh -F ssh_config alice@gateway ls   # what alice may reach
tail -f audit.log gateway.log        # who did what; what is wrong with a ConfigMap

A command that you copy from a portal needs "-F ssh_config" too, for the demo's keys.
Open http://127.0.0.1:$local_port/ticks, then edit configmaps/alice-web.yaml:
remove the label, or put "locked: true" under alice, or misspell "dial".

Ctrl-C stops everything and removes the folder.
TIPS
  trap 'exit 0' INT
  wait "$gateway_pid" || fail "the gateway stopped"
}

for program in go ssh ssh-keygen "$postern"; do
  command -v "$program" >/dev/null || {
    echo "demo: $program is missing (install Go and OpenSSH's client, then run make demo)" >&2
    exit 1
  }
done
work=$(mktemp -d "${TMPDIR:-/tmp}/postern-demo.XXXXXX")
trap clean_up EXIT
trap 'exit 130' INT TERM

step "Start a web server, and a gateway on a copy of examples/demo. One ConfigMap lets alice in:"
start_web_server
start_gateway
grant | grep -v '^ *#' | show

step "Fetch a page through stock ssh"
write_ssh_config
forward alice "$web"
local_port=$port
echo "ssh -N -L $local_port:$web alice@gateway" | show
page=$(fetch /)
[[ $page == Hello* ]] || fail "the page did not load"
echo "$page" | show

step "Open a connection that never ends by itself"
request /ticks
show_three_ticks

step "Take the label off the ConfigMap. In a cluster: kubectl label configmap alice-web postern.dev/config-"
grant | grep -v -e 'labels:' -e 'postern.dev/config:' | publish alice-web
show_ticks_until_cut
echo "The open connection was cut." | show

step "Try a new connection"
! page_loads || fail "the page still loads without its grant"
wait_until "ssh reports the refusal" grep -q prohibited "$work/ssh.log"
grep prohibited "$work/ssh.log" | tail -n 1 | tr -d '\r' | show

step "Put the label back"
grant | publish alice-web
wait_until "the page loads again" page_loads
fetch / | show

step "Another ConfigMap offers the orders only on request. alice asks, and bob approves"
show_approval

if [[ -n ${STAY:-} ]]; then stay_up; fi
step "To keep a gateway running and look at its portal, run: make demo STAY=1"
