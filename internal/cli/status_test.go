package cli

import (
	"regexp"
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
