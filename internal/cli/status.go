package cli

import (
	"cmp"
	"context"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/postern-dev/postern/internal/cli/cluster"
	"github.com/postern-dev/postern/internal/policy/catalog"
)

type status struct {
	ConfigMaps []cluster.ConfigMapStatus `json:"configMaps"`
	Replicas   []cluster.Replica         `json:"replicas"`
	// ServiceNamespaces are those whose Services the replicas follow.
	ServiceNamespaces []cluster.NamespaceStatus `json:"serviceNamespaces"`
	Issuers           []cluster.IssuerStatus    `json:"issuers,omitempty"`
	Peers             []cluster.PeerStatus      `json:"peers,omitempty"`
}

// Status prints the ConfigMaps, replicas, followed namespaces, issuers, peers, links and host keys. It fails if no gateway is running.
func Status(ctx context.Context, con Console, from Cluster, output Format) error {
	snapshot, err := from.snapshot(ctx)
	if err != nil {
		return err
	} else if snapshot.ReplicasErr != nil {
		return snapshot.ReplicasErr
	}
	snapshot.ReadImports(ctx)
	s := status{ConfigMaps: snapshot.Status(time.Now()), Replicas: snapshot.Replicas, ServiceNamespaces: snapshot.Namespaces()}
	if snapshot.HasIssuer() {
		snapshot.ReadSignIns(ctx)
		c := snapshot.Catalog()
		con.warnOf(unseenSignIns(c))
		s.Issuers = snapshot.Issuers(c, time.Now())
	}
	if snapshot.HasPeers() {
		con.warnOf(snapshot.ReadServices(ctx, catalog.FromConfigMaps(snapshot.ConfigMaps, snapshot.Settings).SelectedNamespaces()))
		s.Peers = snapshot.Peers(time.Now())
	}
	if output != "" {
		err = printData(con.Out, output, s)
	} else {
		s.print(con.Out)
	}
	if len(s.Replicas) == 0 {
		return snapshot.Gateway.NoReplica()
	}
	return err
}

const bufferHint = "socket buffers limit its speed: add the component large-buffers at both ends"

func (s status) print(w io.Writer) {
	configMaps := [][]string{{"CONFIGMAP", "KIND", "ACCEPTED", "ENFORCED", "CAUSE"}}
	for _, c := range s.ConfigMaps {
		configMaps = append(configMaps, []string{c.Name, string(c.Kind), string(c.Accepted().Status), string(c.Enforced().Status), c.Cause()})
	}
	replicas := [][]string{{"REPLICA", "ROLE", "VERSION", "ADDRESSES", "REPORTED", "TROUBLE"}}
	links := [][]string{{"LINK", "REPLICA", "STATE", "KIND", "DETAIL"}}
	hostKeys := [][]string{{"HOST KEY", "TYPE"}}
	var keys []publicKey
	for _, r := range s.Replicas {
		role, ips := "follower", make([]string, len(r.IPs))
		if r.Leader && r.Working() {
			role = "leader"
		}
		for i, ip := range r.IPs {
			ips[i] = ip.String()
		}
		reported := "never"
		if !r.Renewed.IsZero() {
			reported = age(r.Renewed) + " ago"
		}
		replicas = append(replicas, []string{r.Pod, role, cmp.Or(r.Build, "-"), cmp.Or(strings.Join(ips, ","), "-"), reported, r.Error})
		for _, link := range r.Links {
			state, kind := "down", "-"
			if link.Up {
				state, kind = "up", "ssh"
			}
			if link.Fast {
				kind = "fast"
			}
			detail := cmp.Or(link.Error, link.HostKey)
			if link.BufferLimited {
				detail += "; " + bufferHint
			}
			links = append(links, []string{link.Peer, r.Pod, state, kind, detail})
		}
		keys = appendKeys(keys, r.HostKeys)
	}
	for _, key := range keys {
		hostKeys = append(hostKeys, []string{key.Fingerprint, key.Type})
	}
	if len(configMaps) == 1 {
		say(w, "No ConfigMap has postern's label.")
	} else {
		printTable(w, configMaps)
	}
	for _, table := range [][][]string{replicas, s.namespaceRows(), s.issuerRows(), s.peerRows(), s.sharedRows(), links, hostKeys} {
		if len(table) > 1 {
			say(w, "")
			printTable(w, table)
		}
	}
}

// namespaceRows has one row for each problem or note, and at least one for each namespace.
func (s status) namespaceRows() [][]string {
	rows := [][]string{{"SERVICES OF", "STATE", "DETAIL"}}
	for _, n := range s.ServiceNamespaces {
		details := slices.Clone(n.Problems)
		for _, note := range n.Notes {
			details = append(details, "note: "+note)
		}
		if details == nil {
			details = []string{""}
		}
		for _, detail := range details {
			rows = append(rows, []string{n.Namespace, string(n.State), detail})
		}
	}
	return rows
}

// issuerRows has one row for each issuer at each replica.
func (s status) issuerRows() [][]string {
	rows := [][]string{{"ISSUER", "SIGN-INS", "REPLICA", "STATE", "CAUSE"}}
	for _, by := range s.Issuers {
		count := "?"
		if by.SignIns != nil {
			count = strconv.Itoa(*by.SignIns)
		}
		for _, at := range by.Replicas {
			rows = append(rows, []string{by.Name, count, at.Pod, string(at.State), at.Cause})
		}
	}
	return rows
}

func age(since time.Time) string { return duration.HumanDuration(max(0, time.Since(since))) }
