package edit

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/postern-dev/postern/internal/policy/access"
)

// A Location says where a draft's ConfigMaps are. The zero Location leaves that out of the notes.
type Location struct {
	// Name is, for example, "namespace postern of context east".
	Name string
	// Flags are those that another command needs to find the same gateway.
	Flags []string
}

// in returns " in NAME", or "".
func (l Location) in() string {
	if l.Name == "" {
		return ""
	}
	return " in " + l.Name
}

// lockCommand returns a command that can be pasted into a shell.
func (l Location) lockCommand(subject access.Subject) string {
	words := slices.Concat([]string{"postern", "lock", subject.String()}, l.Flags)
	if strings.HasPrefix(subject.String(), "-") {
		words = slices.Concat([]string{"postern", "lock"}, l.Flags, []string{"--", subject.String()})
	}
	for i, word := range words {
		if !safeInShell.MatchString(word) {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}

var safeInShell = regexp.MustCompile(`^[\w@+:,./-]+$`)

// noteIfUnknown warns of an unknown subject, so that a misspelt name or the wrong cluster is not mistaken for a change of access.
func (d *Draft) noteIfUnknown(subject access.Subject) {
	if unknown := d.catalog().Unknown(subject, d.Location.Name); unknown != "" {
		d.note("%s", unknown)
	}
}

// noteOtherNames warns if one of these keys can also log in as another user.
func (d *Draft) noteOtherNames(keys []*access.Key) {
	owners := map[string][]string{} // by fingerprint
	for _, key := range keys {
		if !key.Authority {
			owners[key.Fingerprint] = append(owners[key.Fingerprint], key.User)
		}
	}
	c := d.catalog()
	for _, other := range c.Users() {
		for _, key := range c.KeysOf(other) {
			users := owners[key.Fingerprint]
			if users == nil || slices.Contains(users, other) {
				continue
			}
			login := key.Holder(other, netip.Addr{}, key.Principals()...)
			if c.Table.Decide(access.Request{Login: login, Action: access.LogIn}, d.now).Allowed() {
				d.note("%s's key %s still logs in as %s, through %s (postern revoke --key stops a key everywhere)",
					users[0], key.Fingerprint, other, key.ConfigMap)
			}
		}
	}
}
