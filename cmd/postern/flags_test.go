package main

import (
	"errors"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

func TestBadArgumentsAreRefusedBeforeAnyClusterIsAsked(t *testing.T) {
	t.Setenv("KUBECONFIG", t.TempDir())
	for line, want := range map[string]string{
		"grant alice db:1 --for soon":                "expected a time",
		"grant alice db:1 --dry-run=maybe":           "expected true, client",
		"lock alice db:1":                            "usage: postern lock USER",
		"check . --at soon":                          `"--at"`,
		"check . --from office":                      "is not an IP address",
		"check . --host-key east":                    "is not HUB=SHA256",
		"status -o wide":                             "expected json or yaml",
		"can-i alice db:1 --dir . --context east":    "--dir replaces a cluster",
		"who-can db:1 --dir . --context east":        "--dir replaces a cluster",
		"who --dir . --context east":                 "--dir replaces a cluster",
		"check . --max-hops 0":                       "at least 1",
		"network-policies . --ingress-controller no": "expected NAMESPACE/SELECTOR",
	} {
		root := newRootCommand()
		root.SetArgs(strings.Fields(line))
		if err := root.ExecuteContext(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}

func TestTheEnvironmentSetsOnlyFlagsThatWereNotGiven(t *testing.T) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	given, omitted := flags.String("log-format", "", ""), flags.String("ssh-listen", "", "")
	t.Setenv("POSTERN_LOG_FORMAT", "json")
	t.Setenv("POSTERN_SSH_LISTEN", ":22")
	t.Setenv("POSTERN_SERVICE_HOST", "10.0.0.1")
	if err := errors.Join(flags.Parse([]string{"--log-format=text"}), readEnvironment(flags)); err != nil || *given+*omitted != "text:22" {
		t.Errorf("got %q and %q, %v", *given, *omitted, err)
	}
	t.Setenv("POSTERN_SSH_LISTN", ":22")
	if err := readEnvironment(flags); err == nil || !strings.Contains(err.Error(), "did you mean POSTERN_SSH_LISTEN?") {
		t.Errorf("a misspelt variable gives %v", err)
	}
}

func TestHostKeyPinsAccumulateByHub(t *testing.T) {
	var f formatFlags
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	f.register(flags)
	pin := "SHA256:" + strings.Repeat("A", 43)
	err := flags.Parse([]string{"--host-key=a=" + pin + ",b=" + pin, "--host-key=a=" + pin})
	if pins := f.rules.HubPins; err != nil || len(pins["a"]) != 2 || len(pins["b"]) != 1 {
		t.Errorf("got %v, %v", pins, err)
	}
}
