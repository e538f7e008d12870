package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

func TestAWriteThatHangsHoldsUpNoOtherImport(t *testing.T) {
	t.Parallel()
	s := newImportSite(t)
	gate := testbed.StartWatchGate(t, s.installation.Account)
	s.installation.Account = gate.Account
	s.Apply(t, postgresImport(), testbed.Import("stuck", "stuck", testbed.ImportPort("", 1, 10002)))
	s.start()
	s.waitImported("postgres", postgresRoute)
	s.waitImported("stuck", ":1 -> "+podIP+":10002")

	gate.Hang(func(r *http.Request) bool {
		return r.Method == http.MethodPut && strings.HasSuffix(r.URL.Path, "/services/stuck")
	})
	s.Apply(t, testbed.Import("stuck", "stuck", testbed.ImportPort("", 2, 10002)))
	testbed.Eventually(t, "the write hangs", func() bool { return gate.Rejected() == 1 })
	s.Publish(t, "postern", "192.0.2.2")
	s.waitImported("postgres", "pg:5432 -> 192.0.2.2:10001")
	if s.gateway.Stderr.Contains("stuck", "deadline") || gate.Rejected() > 1 {
		t.Error("the other import's slice moved only after the write had timed out")
	}
}
