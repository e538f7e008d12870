package manifests

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/postern-dev/postern/test/testbed"
)

var (
	rulesFile     = testbed.RepoPath("manifests", "components", "alerts", "rules.yaml")
	dashboardFile = testbed.RepoPath("manifests", "components", "dashboard", "postern.json")
	monitoringDoc = testbed.RepoPath("docs", "monitoring.md")
)

type object = map[string]any

func TestEachAlertFiresOnlyWhenItShould(t *testing.T) {
	t.Parallel()
	var manifest struct{ Spec object }
	must(t, yaml.Unmarshal([]byte(testbed.ReadFile(t, rulesFile)), &manifest))
	rules := yamlFile(t, manifest.Spec)
	promtool(t, "check", "rules", rules)

	var cases []struct {
		Alert  string
		Fires  bool
		Series map[string]string
	}
	must(t, yaml.UnmarshalStrict([]byte(testbed.ReadFile(t, "testdata/alerts.yaml")), &cases))
	var tests []object
	covered := map[string]map[bool]bool{}
	for _, c := range cases {
		if covered[c.Alert] == nil {
			covered[c.Alert] = map[bool]bool{}
		}
		covered[c.Alert][c.Fires] = true
		var input, want []object
		for series, values := range c.Series {
			input = append(input, object{"series": series, "values": values})
		}
		if c.Fires {
			want = []object{{"labels": "{}", "value": 1}}
		}
		everFired := fmt.Sprintf(`count(count_over_time(ALERTS{alertname=%q, alertstate="firing"}[30m]))`, c.Alert)
		tests = append(tests, object{"interval": "1m", "input_series": input,
			"promql_expr_test": []object{{"expr": everFired, "eval_time": "30m", "exp_samples": want}}})
	}
	promtool(t, "test", "rules", yamlFile(t, object{"rule_files": []string{rules}, "tests": tests}))

	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(testbed.ReadFile(t, rulesFile), -1) {
		if len(covered[alert[1]]) != 2 || !strings.Contains(testbed.ReadFile(t, monitoringDoc), alert[1]) {
			t.Errorf("%s needs a case that fires, one that does not, and a row in the docs", alert[1])
		}
	}
}

func TestTheDashboardsQueriesParse(t *testing.T) {
	t.Parallel()
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	must(t, json.Unmarshal([]byte(testbed.ReadFile(t, dashboardFile)), &dashboard))
	var rules []object
	for i, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			rules = append(rules, object{"record": fmt.Sprint("panel", i), "expr": strings.ReplaceAll(target.Expr, "$__rate_interval", "5m")})
		}
	}
	promtool(t, "check", "rules", yamlFile(t, object{"groups": []object{{"name": "dashboard", "rules": rules}}}))
}

func TestTheMetricsThatAreNamedAreThoseExposed(t *testing.T) {
	t.Parallel()
	ns := restrictedNamespace(t)
	installation := ns.Install(t)
	gateway := installation.Start(t, installation.NewPod(t))
	ns.Apply(t, testbed.Allows("grant", "alice: {dial: [db:1]}"))
	testbed.Eventually(t, "the edit is timed", func() bool { return gateway.Metric(`postern_enforce_seconds_count{kind="allows"}`) > 0 })
	_, exposed := gateway.Get("/metrics")
	exposed += "\npostern_haproxy_loads_total" // by postern gateway-api, and test/clusters reads it there
	docs, err := filepath.Glob(testbed.RepoPath("docs", "*.md"))
	must(t, err)
	for _, file := range append(docs, rulesFile, dashboardFile) {
		// Two letters leave out the names of archives, such as postern_v0.1.0.
		for _, name := range regexp.MustCompile(`\bpostern_[a-z]{2}\w*`).FindAllString(testbed.ReadFile(t, file), -1) {
			if !regexp.MustCompile(`(?m)^(# TYPE )?` + name + `\b`).MatchString(exposed) {
				t.Errorf("%s names %s, which is not exposed", file, name)
			}
		}
	}
	for _, name := range regexp.MustCompile(`# TYPE (postern_\w+)`).FindAllStringSubmatch(exposed, -1) {
		if !strings.Contains(testbed.ReadFile(t, monitoringDoc), "`"+name[1]+"`") {
			t.Errorf("%s is not documented", name[1])
		}
	}
}

func TestGaugesFollowFailuresAndRecovery(t *testing.T) {
	t.Parallel()
	ns := restrictedNamespace(t)
	installation := ns.Install(t)
	gate := testbed.StartWatchGate(t, installation.Account)
	installation.Account = gate.Account
	key := testbed.NewKey(t)
	gateway := installation.Start(t, installation.NewPod(t), "--identity", key.Path)
	reaches := func(series string, want float64) {
		t.Helper()
		testbed.Eventually(t, fmt.Sprint(series, " is ", want), func() bool { return gateway.Metric(series) == want })
	}

	ns.Apply(t, testbed.Allows("bad", "alice: {dial: [no-port]}"))
	reaches(`postern_invalid_configmaps{kind="allows"}`, 1)
	ns.Delete(t, "bad")
	reaches(`postern_invalid_configmaps{kind="allows"}`, 0)

	const age = `postern_api_contact_age_seconds{kind="allows"}`
	gate.Block("allows")
	reaches(`postern_watch_up{kind="allows"}`, 0)
	testbed.Eventually(t, "the contact ages", func() bool { return gateway.Metric(age) > 2 })
	gate.Unblock("allows")
	testbed.Eventually(t, "the contact is fresh", func() bool { return gateway.Metric(age) < 2 })
	reaches(`postern_watch_up{kind="allows"}`, 1)

	// The gateway is its own peer, and refuses the link until its key is listed.
	ns.Apply(t, testbed.Rules("link", `[{bind: [%q], proxy: [%q, "ssh://self@%s?host_key=%s"]}]`,
		testbed.FreeAddr(t), testbed.StartBackend(t).Addr, gateway.SSHAddr, key.Fingerprint))
	reaches(`postern_links{state="down"}`, 1)
	ns.Apply(t, testbed.Authorized("self", "self", key.Line))
	reaches(`postern_links{state="up"}`, 1)
	reaches(`postern_links{state="down"}`, 0)
}

func TestSeriesDoNotGrowWithUsersOrConfigMaps(t *testing.T) {
	t.Parallel()
	ns := restrictedNamespace(t)
	installation := ns.Install(t)
	gateway := installation.Start(t, installation.NewPod(t))
	var counts []int
	for i := range 10 {
		user, key, backend := fmt.Sprint("user", i), testbed.NewKey(t), testbed.StartBackend(t)
		ns.Apply(t, testbed.Authorized(user, user, key.Line),
			testbed.Allows(user+"-grant", "%s: {dial: [%q]}", user, backend.Addr), testbed.Allows(user+"-bad", "%s: {dial: [no-port]}", user))
		testbed.Eventually(t, "the grants are read", func() bool {
			return gateway.Metric(`postern_invalid_configmaps{kind="allows"}`) == float64(i+1)
		})
		client := testbed.Retry(t, "the user logs in", func() (*testbed.Client, error) { return gateway.TryLogin(user, key) })
		client.Open(backend.Addr).AssertAlive()
		client.AssertRefused(testbed.StartBackend(t).Addr)
		_, exposed := gateway.Get("/metrics")
		counts = append(counts, strings.Count(exposed, "\npostern_"))
	}
	// A kind's histogram appears with its first edit, which may be timed after the first count.
	if counts[1] != counts[len(counts)-1] {
		t.Errorf("the number of series grew: %v", counts)
	}
}

func installCRDs(t *testing.T) {
	t.Helper()
	admin, crds := testbed.SharedCluster(t).Admin, testbed.RepoPath("test", "manifests", "testdata", "crds.yaml")
	testbed.MustRun(t, admin.Kubectl(t, "apply", "--filename", crds))
	testbed.Eventually(t, "the CRDs are served", func() bool {
		return testbed.Run(t, admin.Kubectl(t, "get", "podmonitors,prometheusrules,httproutes")).Wait() == 0
	})
}

func promtool(t *testing.T, args ...string) {
	t.Helper()
	testbed.MustRun(t, testbed.Command(testbed.Tool(t, "promtool"), args...))
}

func yamlFile(t *testing.T, content object) string {
	t.Helper()
	text, err := yaml.Marshal(content)
	must(t, err)
	return testbed.TempFile(t, "prometheus.yaml", string(text))
}
