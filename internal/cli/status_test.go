package cli

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/postern-dev/postern/internal/cli/cluster"
	"github.com/postern-dev/postern/internal/kube/report"
)

func TestStatusShowsTheKindOfEachLink(t *testing.T) {
	var replica cluster.Replica
	replica.Links = []report.Link{{Peer: "east", Up: true, Fast: true}, {Peer: "bastion", Up: true}, {Peer: "west"}}
	var out strings.Builder
	status{Replicas: []cluster.Replica{replica}}.print(&out)
	if !regexp.MustCompile(`east +up +fast *\nbastion +up +ssh *\nwest +down +-`).MatchString(out.String()) {
		t.Errorf("got:\n%s", &out)
	}
}

func TestStatusPutsProblemsFirstAndCountsTheRest(t *testing.T) {
	peer := cluster.PeerStatus{Name: "east", Imports: slices.Repeat([]cluster.SharedService{{Origin: "x/a", State: cluster.Served}}, 1000)}
	peer.Imports = append(peer.Imports, cluster.SharedService{Origin: "x/z", State: cluster.NoPort, Cause: "none\x1b[2J"})
	var out strings.Builder
	status{Peers: []cluster.PeerStatus{peer}}.print(&out)
	want := regexp.MustCompile(`CAUSE\nfrom east +x/z +- +NoPort +none[^\x1b]*?\n(from east +x/a +- +Served\n){5}.*\(995 more\) .*\n$`)
	if !want.MatchString(out.String()) {
		t.Errorf("got:\n%s", &out)
	}
}
