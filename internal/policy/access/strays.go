package access

// This file ensures that a misspelt or misplaced data key of an authorized ConfigMap (a stray key) never lifts a restriction.

import (
	"regexp"
	"strings"

	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/spelling"
)

var (
	userStem = regexp.MustCompile(`user|name|login|account`)
	// When nested in another value, groups is assumed to end with its line, and revoked_keys with the text.
	nestedDataKey = regexp.MustCompile(`(?m)^[ \t]*(groups):(.*)|^[ \t]*(revoked_keys):[ |>+-]*((?s).*)`)
)

// intendedKey returns the data key that a stray key was probably meant to be, or "".
func intendedKey(stray string) string {
	switch stray = strings.ToLower(stray); {
	case strings.Contains(stray, "group"):
		return GroupsKey
	case strings.Contains(stray, "revo"):
		return RevokedKeysKey
	case strings.Contains(stray, "key") && !resemblesRestriction(stray) && spelling.Nearest(stray, []string{RevokedKeysKey}) == "":
		return AuthorizedKeysKey
	case userStem.MatchString(stray) && !resemblesRestriction(stray):
		return UserKey
	}
	return spelling.Misspelt(stray, authorizedDataKeys)
}

// partiesOf returns the parties to which a ConfigMap's restrictions apply: the users that it names or, for "*" or no name, anyone
// who logs in with its keys. It searches the raw text, so that the restrictions apply even if the keys are invalid.
func partiesOf(userText, keysText string, strays []configmap.Value) []Party {
	for _, stray := range strays {
		switch intendedKey(stray.Key) {
		case UserKey:
			userText += "\n" + withoutNULs(stray.Text)
		case AuthorizedKeysKey:
			keysText += "\n" + withoutNULs(stray.Text)
		}
	}
	var parties []Party
	for _, user := range nameInText.FindAllString(userText, -1) {
		parties = append(parties, Party{User: user})
	}
	if len(parties) == 0 || strings.Contains(userText, AnyUser) {
		for _, fingerprint := range fingerprintsListed(keysText) {
			parties = append(parties, Party{Key: fingerprint})
		}
	}
	return parties
}

// nestedIn reports and returns the restrictions that were indented too far, into the text of authorized_keys. Keys that were
// meant to be revoked would otherwise be authorized.
func (p *authorizedParser) nestedIn(keysText string) []configmap.Value {
	var nested []configmap.Value
	for _, match := range nestedDataKey.FindAllStringSubmatch(keysText, -1) {
		value := configmap.Value{Key: match[1] + match[3], Text: match[2] + match[4]}
		p.Errorf(configmap.Place{Key: AuthorizedKeysKey}, "holds %s (indent that as far as %s)", value.Key, AuthorizedKeysKey)
		nested = append(nested, value)
	}
	return nested
}

func (p *authorizedParser) restrictByStray(stray configmap.Value) {
	at, text := configmap.Place{Key: stray.Key}, withoutNULs(stray.Text)
	switch intendedKey(stray.Key) {
	case GroupsKey:
		p.bind(text)
	case RevokedKeysKey:
		p.parseRevoked(stray.Key, text)
	case "": // such as allows, under the wrong label
		if resemblesRestriction(stray.Key) {
			p.Warnf(at, "may be a restriction%s", p.lock())
		}
		if namesRestriction(stray.Key) {
			text = "locked: " + text
		}
		if !restrictionField.MatchString(text) {
			return
		}
		names := restrictedNames(text)
		for _, name := range names {
			p.out.Locked = append(p.out.Locked, Party{User: name}, Party{Group: name})
		}
		if len(names) > 0 {
			p.Warnf(at, "%s (deny and locked belong in a ConfigMap labelled allows)", everyoneNamedIsLocked)
		}
		warnOfLockedNames(&p.Report, at, names)
	}
}
