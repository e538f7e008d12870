package cli

import (
	"regexp"
	"strings"
	"testing"

	"github.com/postern-dev/postern/internal/remote"
	"github.com/postern-dev/postern/internal/report"
)

func TestStatusShowsTheKindOfEachLink(t *testing.T) {
	var replica remote.Replica
	replica.Links = []report.Link{{Peer: "east", Up: true, Fast: true}, {Peer: "bastion", Up: true}, {Peer: "west"}}
	var out strings.Builder
	status{Replicas: []remote.Replica{replica}}.print(&out)
	if !regexp.MustCompile(`east +up +fast *\nbastion +up +ssh *\nwest +down +-`).MatchString(out.String()) {
		t.Errorf("got:\n%s", &out)
	}
}
