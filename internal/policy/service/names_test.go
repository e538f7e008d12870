package service

import (
	"slices"
	"strings"
	"testing"
)

func podNames() Names { return NewScope("", PodSearchList("gw", "corp.internal")).Names() }

func TestTheDomainComesFromTheSearchList(t *testing.T) {
	for resolvConf, want := range map[string]string{
		"search gw.svc.cluster.local svc.cluster.local cluster.local\nnameserver 10.96.0.10": "cluster.local",
		"search a.example\r\nsearch\tgw.svc.East.K8s. svc.East.K8s. east.k8s\r\n":            "east.k8s",
		"search svc.svc.east svc.east east ec2.internal":                                     "east",
		"search svc.corp.example corp.example":                                               DefaultDomain,
		"# search gw.svc.east svc.east east":                                                 DefaultDomain,
	} {
		if got := NewScope("", ParseSearchList(resolvConf)).Domain; got != want {
			t.Errorf("%q gives %q, want %q", resolvConf, got, want)
		}
	}
	if got := NewScope("Given.", PodSearchList("gw", "")).Domain; got != "given" {
		t.Errorf("the flag gives %q", got)
	}
}

func TestANameLeadsWhereTheResolverWouldLeadIt(t *testing.T) {
	for host, want := range map[string]string{
		"web":                            "web.gw.svc.corp.internal. short",
		"web.db":                         "web.db.svc.corp.internal. short",
		"web.svc":                        "web.svc.svc.corp.internal. short",
		"web.db.svc":                     "web.db.svc.corp.internal.",
		"web.db.svc.corp.internal":       "web.db.svc.corp.internal.",
		"web.db.svc.corp.internal.":      "web.db.svc.corp.internal.",
		"pg-0.pg.db":                     "pg-0.pg.db.svc.corp.internal. short",
		"pg-0.pg.db.svc":                 "pg-0.pg.db.svc.corp.internal.",
		"web.":                           "",
		"web.db.":                        "",
		"web.db.svc.":                    "",
		"localhost":                      "",
		"web.db.svc.cluster.local":       "",
		"db.svc.corp.internal":           "",
		"a.pg-0.pg.db.svc.corp.internal": "",
	} {
		name, absolute := strings.CutSuffix(host, ".")
		ref := podNames().Parse(name, absolute)
		got := ref.Full
		if ref.Short {
			got += " short"
		}
		if got != want {
			t.Errorf("%s leads to %q, want %q", host, got, want)
		}
	}
}

func TestOnlySpellingsThatTheResolverCompletesCount(t *testing.T) {
	outside := NewScope("corp.internal", []string{"corp.example"}).Names()
	for _, c := range []struct {
		names     Names
		name, pod string
		want      string
	}{
		{podNames(), "web.gw", "", "web web.gw web.gw.svc web.gw.svc.corp.internal"},
		{podNames(), "web.db", "", "web.db web.db.svc web.db.svc.corp.internal"},
		{podNames(), "pg.gw", "pg-0", "pg-0.pg pg-0.pg.gw pg-0.pg.gw.svc pg-0.pg.gw.svc.corp.internal"},
		{podNames(), "localhost.gw", "", "localhost.gw localhost.gw.svc localhost.gw.svc.corp.internal"},
		{outside, "web.db", "", "web.db.svc.corp.internal"},
	} {
		name, namespace, _ := strings.Cut(c.name, ".")
		spellings := slices.Collect(c.names.Spellings(c.names.Ref(Name{namespace, name}, c.pod)))
		if got := strings.Join(spellings, " "); got != c.want {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
	if ref := outside.Parse("web.db", false); ref.IsValid() {
		t.Errorf("without a search list, web.db leads to %s", ref.Full)
	}
}

func TestWhichPatternsMayNameAServiceInANamespace(t *testing.T) {
	for pattern, want := range map[string]bool{
		"web.db": true, "web.db.svc": true, "pg-0.pg.db.svc.corp.internal": true, "*.db.svc": true, "*.svc": true, "web*": true,
		"*.internal": true,
		"web":        false, "web.other.svc": false, "*.other.svc": false, "*.example.com": false, "example.com": false,
	} {
		if got := podNames().MayNameServiceIn(pattern, "db"); got != want {
			t.Errorf("%s: got %t", pattern, got)
		}
	}
}
