package replica

import (
	"errors"
	"testing"

	"github.com/postern-dev/postern/internal/enforce"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

func TestAVersionFromBeforeABreakIsNeverReportedAgain(t *testing.T) {
	var v versionReporter
	for _, step := range []struct {
		version          string
		trouble          error
		enforced, broken string
	}{
		{"900", nil, "900", ""},
		{"900", errors.New("throttled"), "", "throttled"},
		{"900", nil, "", ""}, // listed, but not yet applied
		{"900", nil, "", ""},
		{"20", nil, "20", ""},
	} {
		enforced, broken := v.report([]enforce.FeedStatus{{Kind: configmap.Allows, Version: step.version, Trouble: step.trouble}})
		if enforced[configmap.Allows] != step.enforced || broken[configmap.Allows] != step.broken {
			t.Errorf("%+v: got %q and %q", step, enforced, broken)
		}
	}
}
