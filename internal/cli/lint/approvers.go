package lint

import (
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// checkApprovers only warns, because the keys of approvers may be kept elsewhere.
func (l *linter) checkApprovers(entry *access.Entry) {
	at := configmap.Place{Key: access.AllowsKey, Line: entry.Line, Path: entry.Subject.String() + "." + access.ApprovalField + ".by"}
	for _, warning := range l.ApproverWarnings(entry) {
		l.add(entry.ConfigMap, at, true, "%s", warning)
	}
}
