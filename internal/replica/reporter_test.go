package replica

import (
	"errors"
	"testing"

	"github.com/postern-dev/postern/internal/config"
	"github.com/postern-dev/postern/internal/live"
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
		enforced, broken := v.report([]live.FeedStatus{{Kind: config.Allows, Version: step.version, Trouble: step.trouble}})
		if enforced[config.Allows] != step.enforced || broken[config.Allows] != step.broken {
			t.Errorf("%+v: got %q and %q", step, enforced, broken)
		}
	}
}
