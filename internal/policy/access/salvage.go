package access

import (
	"regexp"
	"slices"
	"strings"

	"github.com/postern-dev/postern/internal/policy/configmap"
)

var (
	// The name may follow a block indicator or a comment, on a later line.
	userInManifest = regexp.MustCompile(`\buser\w*["']?\s*:(?:\s|[|>][-+0-9]*|#.*|["'\\])*([A-Za-z0-9._@-]+|\*)`)
	// In JSON, a name at the start of a line would otherwise read as "nalice".
	escapedSpace  = strings.NewReplacer(`\n`, "\n", `\r`, "\n", `\t`, " ")
	authorityLine = regexp.MustCompile(`cert-authority.*`)
	// A value of revoked_keys runs until the next data key or document.
	revokedInManifest = regexp.MustCompile(`(?s)revoked_keys(.*?)(?:authorized_keys|\n---|$)`)
)

// Salvage searches the raw text of a manifest file that does not parse, and returns documents that preserve the restrictions in
// it. They grant nothing.
func Salvage(name, text, cause string) map[configmap.Kind]configmap.Document {
	text = escapedSpace.Replace(withoutNULs(text))
	locked := restrictedNames(text)
	var revoked []string
	if strings.Contains(text, GroupsKey) { // a group may bring restrictions from elsewhere
		for _, match := range userInManifest.FindAllStringSubmatch(text, -1) {
			locked = append(locked, match[1])
		}
		if slices.Contains(locked, AnyUser) { // the members are all users with a certificate from its CAs
			revoked = fingerprintsIn(strings.Join(authorityLine.FindAllString(text, -1), "\n"))
		}
	}
	for _, match := range revokedInManifest.FindAllStringSubmatch(text, -1) {
		revoked = append(revoked, fingerprintsIn(match[1])...)
	}

	allows := configmap.Document{Name: name, Fault: cause}
	if len(locked) > 0 {
		allows.Values = []configmap.Value{{Key: AllowsKey, Text: "locked " + strings.Join(locked, " ")}}
	}
	salvaged := map[configmap.Kind]configmap.Document{configmap.Allows: allows}
	if len(revoked) > 0 {
		salvaged[configmap.Authorized] = configmap.Document{Name: name, Fault: cause,
			Values: []configmap.Value{{Key: RevokedKeysKey, Text: strings.Join(revoked, "\n")}}}
	}
	return salvaged
}

// LockedByText returns the locks that replace the entries of an allows ConfigMap that the parser failed on.
func LockedByText(doc configmap.Document) []*Entry {
	p := allowsParser{Report: configmap.Report{ConfigMap: doc.Name}, lockedNames: map[Subject]bool{}}
	for _, value := range doc.Values {
		p.lockIfRestricting(value.Key + ": " + value.Text)
	}
	return p.entries
}

// RestrictedByText returns the replacement for an authorized ConfigMap that the parser failed on. It admits nobody, locks the
// users that its groups may have restricted, and keeps the revocations.
func RestrictedByText(doc configmap.Document) *Authorized {
	restricted := &Authorized{ConfigMap: doc.Name, Revoked: fingerprintsIn(doc.Text(RevokedKeysKey))}
	if doc.Text(GroupsKey) != "" {
		restricted.Locked = partiesOf(doc.Text(UserKey), doc.Text(AuthorizedKeysKey), nil)
	}
	return restricted
}
