//go:build node

package node

import (
	"strings"

	"github.com/postern-dev/postern/test/testbed"
)

// testApproval is a step of TestServices.
func (s *serviceSite) testApproval() {
	dev := s.visit("asker", `services: [{namespace: TEAM, selector: "prod=yes"}], approval: {by: [approver]}`)
	approver := s.visit("approver", "")
	s.team.kubectl("label", "service", "web", "prod=yes")
	dev.waitRefused("it needs approval from approver", "web.TEAM:80")
	id := strings.TrimSpace(dev.client.MustRun(s.expand("request web.TEAM:80 --reason incident"), ""))
	approver.client.MustRun("approve "+id, "")
	clusterIP := s.team.field("service/web", ".spec.clusterIP")
	streams := []*testbed.Stream{dev.open("web.TEAM.svc:80", "web"), dev.open(clusterIP+":80", "web")}
	dev.assertCanI(true, "web.TEAM.svc:80")

	s.team.kubectl("label", "service", "web", "prod-")
	for _, stream := range streams {
		stream.WaitClosed()
	}
	waitFor(s.t, `"state":"ended"`, func() (string, error) { return dev.client.MustRun("requests -o json", ""), nil })
}
