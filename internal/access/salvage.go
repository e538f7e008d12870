package access

import (
	"regexp"
	"strings"

	"github.com/postern-dev/postern/internal/config"
)

var (
	userInManifest = regexp.MustCompile(`\buser["']?\s*:\s*["']?([A-Za-z0-9._@-]+)`)
	// A value of revoked_keys runs until the next data key or document.
	revokedInManifest = regexp.MustCompile(`(?s)revoked_keys(.*?)(?:authorized_keys|\n---|$)`)
)

// Salvage returns documents that keep up the restrictions in a file of
// manifests that does not parse, from its text alone. They grant nothing.
func Salvage(name, text, fault string) map[config.Kind]config.Document {
	text = strings.ReplaceAll(text, "\x00", "") // as in UTF-16
	var locked []string
	if restrictionWord.MatchString(text) {
		locked = nameInText.FindAllString(text, -1)
	} else if strings.Contains(text, GroupsKey) { // a group may bring restrictions from elsewhere
		for _, match := range userInManifest.FindAllStringSubmatch(text, -1) {
			locked = append(locked, match[1])
		}
	}
	var revoked []string
	for _, match := range revokedInManifest.FindAllStringSubmatch(text, -1) {
		revoked = append(revoked, fingerprintsIn(match[1])...)
	}

	allows := config.Document{Name: name, Fault: fault}
	if len(locked) > 0 {
		allows.Values = []config.Value{{Key: AllowsKey, Text: "locked " + strings.Join(locked, " ")}}
	}
	salvaged := map[config.Kind]config.Document{config.Allows: allows}
	if len(revoked) > 0 {
		salvaged[config.Authorized] = config.Document{Name: name, Fault: fault,
			Values: []config.Value{{Key: RevokedKeysKey, Text: strings.Join(revoked, "\n")}}}
	}
	return salvaged
}
