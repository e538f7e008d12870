package cli

import (
	"testing"

	"github.com/postern-dev/postern/internal/policy/configmap"
)

func TestOnlyAStrictCheckFailsOnAWarning(t *testing.T) {
	const keyless = `{apiVersion: v1, kind: ConfigMap, metadata: {name: a, labels: {kind: authorized}}, data: {user: nina, groups: dba}}`
	s := newSite(t, "")
	check := Check{Settings: configmap.Settings{LabelKey: "kind"}}
	succeed(t, check.Run(s.console(keyless), []string{"-"}))
	assertPrinted(t, &s.out, "a: groups: warning: grants nothing")
	assertPrinted(t, &s.err, "ok: 1 checked; warnings: 1")

	check.Strict = true
	assertFails(t, check.Run(s.console(keyless), []string{"-"}), "--strict")
	assertPrinted(t, &s.err, "")
}
