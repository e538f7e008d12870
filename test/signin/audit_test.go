package signin

import (
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

func TestTheAuditLogRecordsASignInAsAChangeAndInTheBaseline(t *testing.T) {
	t.Parallel()
	s := newSite(t).start()
	h := s.signIn(testbed.Person("alice", "dba"))
	item := `{"kind":"sign-in"`
	s.Stdout.WaitFor(`"event":"change"`, `"author":"`+alice+`"`, `"gained":[`+item, h.key.Fingerprint, `"groups":["dba"]`, `"issuer":"corp"`)
	s.Restart()
	s.Stdout.WaitFor(`"event":"baseline"`, item, h.key.Fingerprint)
	s.dir.Delete("corp")
	s.Stdout.WaitFor(`"event":"change"`, `"configMap":"corp"`, `"lost"`, item, h.key.Fingerprint)
}
