package sshserver

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/postern-dev/postern/internal/policy/access"
)

func overviewOfDials(t *testing.T, patterns ...string) access.Overview {
	t.Helper()
	var overview access.Overview
	for _, text := range patterns {
		pattern, err := access.ParsePattern(text, access.Dial)
		if err != nil {
			t.Fatal(err)
		}
		overview.Grants = append(overview.Grants, access.Grant{Action: access.Dial, Pattern: pattern})
	}
	return overview
}

func TestEachTargetInTheWelcomeHasALocalPortOfItsOwn(t *testing.T) {
	overview := overviewOfDials(t, "a:5432", "b:5432", "b:5432", "c:10000", "web:80", "app:8080", "socks:1080", "*.svc:*")
	got := regexp.MustCompile(`-[LD] \S+`).FindAllString(welcome("alice", overview, "gateway:22"), -1)
	want := []string{
		"-L 5432:a:5432", "-L 10001:b:5432", "-L 10001:b:5432", "-L 10000:c:10000",
		"-L 8080:web:80", "-L 10002:app:8080", "-L 10003:socks:1080", "-D 1080",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTheWelcomeQuotesUserNamesAndSaysWhatOpenSSHNeedsForAnApostrophe(t *testing.T) {
	for user, want := range map[string][]string{
		"jo+ops@example.com": {`'jo+ops@example.com@gateway'`},
		"o'neil@example.com": {`'o'\''neil@example.com@gateway'`, `User "o'neil@example.com"`},
	} {
		text := welcome(user, overviewOfDials(t, "db:5432"), "gateway:22")
		for _, part := range want {
			if !strings.Contains(text, part) {
				t.Errorf("the welcome lacks %s:\n%s", part, text)
			}
		}
	}
}
