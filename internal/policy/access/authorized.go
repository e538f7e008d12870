package access

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/yamltree"
)

// The data keys of an authorized ConfigMap.
const (
	UserKey           = "user"
	GroupsKey         = "groups"
	AuthorizedKeysKey = "authorized_keys"
	RevokedKeysKey    = "revoked_keys"
	IssuersKey        = "issuers"
)

var authorizedDataKeys = []string{UserKey, GroupsKey, AuthorizedKeysKey, RevokedKeysKey, IssuersKey}

// Authorized is what one authorized ConfigMap says.
type Authorized struct {
	ConfigMap string
	Keys      []*Key
	// Users are the names that it lists, valid or not. Only a sign-in from one of the Issuers may take them.
	Users, Issuers []string

	// Restrictions. They hold even if the ConfigMap is invalid.
	Members []Member
	Revoked []string // fingerprints
	Locked  []Party  // whose restrictions could not be read
}

// A Party is the user, group or key that a restriction applies to. Exactly one field is set.
type Party struct {
	User, Group string
	// Key is the fingerprint of a key or a CA, and stands for every login through it.
	Key string
}

func (p Party) String() string {
	switch {
	case p.Group != "":
		return groupPrefix + p.Group
	case p.Key != "":
		return "every login through " + p.Key
	}
	return p.User
}

// A Member puts a user, or the logins through a key, under a group's restrictions.
type Member struct {
	Who   Party
	Group string
}

// ParseAuthorized reads an authorized ConfigMap. It returns whatever can safely
// be enforced, however many problems there are.
func ParseAuthorized(doc configmap.Document) (*Authorized, []configmap.Problem) {
	p := authorizedParser{Report: configmap.Report{ConfigMap: doc.Name}, out: &Authorized{ConfigMap: doc.Name}}
	strays := doc.Check(&p.Report, authorizedDataKeys...)
	keysText, groupsText := doc.Text(AuthorizedKeysKey), doc.Text(GroupsKey)

	user := configmap.Word(doc.Text(UserKey))
	if user == "" && strings.TrimSpace(keysText+groupsText) != "" {
		p.Errorf(configmap.Place{Key: UserKey}, "is missing (name the user whom the keys are for)")
	} else if err := CheckName(user); err != nil && user != "" && user != AnyUser {
		p.Errorf(configmap.Place{Key: UserKey}, "%v", err)
	}
	p.parties = partiesOf(user, keysText, strays)

	for _, party := range p.parties {
		if party.User != "" {
			p.out.Users = append(p.out.Users, party.User)
		}
	}
	groups := p.parseGroups(groupsText)
	p.parseRevoked(RevokedKeysKey, doc.Text(RevokedKeysKey))
	for _, stray := range append(strays, p.nestedIn(keysText)...) {
		p.restrictByStray(stray)
	}

	valid := p.Errors() == 0
	if keys := p.parseKeys(keysText, user, groups); valid {
		p.out.Keys, p.out.Issuers = keys, configmap.Words(comment.ReplaceAllString(doc.Text(IssuersKey), ""))
	}
	return p.out, p.Problems
}

type authorizedParser struct {
	configmap.Report
	parties []Party // those to whom the ConfigMap's restrictions apply
	out     *Authorized

	partiesLocked bool
}

// parseGroups reads names separated by commas or white space, or as a YAML list.
func (p *authorizedParser) parseGroups(text string) []string {
	text = comment.ReplaceAllString(text, "")
	p.bind(text)
	var groups []string
	for _, group := range configmap.Words(text) {
		if err := CheckGroupName(group); err != nil {
			p.Errorf(configmap.Place{Key: GroupsKey}, "%v", err)
		} else {
			groups = append(groups, group)
		}
	}
	slices.Sort(groups)
	return slices.Compact(groups)
}

var comment = regexp.MustCompile(`(?m)(^|\s)#.*$`)

// bind puts the parties under the restrictions of every group named in text.
func (p *authorizedParser) bind(text string) {
	const maxMembers = 100_000 // an invalid ConfigMap may name thousands of both users and groups
	groups := groupInText.FindAllString(text, -1)
	if len(p.parties) > 1 && len(p.out.Members)+len(groups)*len(p.parties) > maxMembers {
		p.Errorf(configmap.Place{Key: GroupsKey}, "names too many users and groups%s", p.lock())
		return
	}
	for _, group := range groups {
		for _, party := range p.parties {
			if group != "-" {
				p.out.Members = append(p.out.Members, Member{Who: party, Group: group})
			}
		}
	}
}

// lock locks the parties. The first time, it returns a remark for the error message.
func (p *authorizedParser) lock() string {
	if p.partiesLocked {
		return ""
	}
	p.partiesLocked = true
	p.out.Locked = append(p.out.Locked, p.parties...)
	var remark strings.Builder
	for _, party := range p.parties {
		remark.WriteString("; " + party.String() + " is locked until it can be read")
	}
	return remark.String()
}

var keyStart = regexp.MustCompile(`(?i:SHA256):|\sAAAA`)

func (p *authorizedParser) parseRevoked(key, text string) {
	for number, line := range keyLines(text) {
		found := fingerprintsIn(line)
		p.out.Revoked = append(p.out.Revoked, found...)
		if len(found) > 0 && len(found) >= len(keyStart.FindAllString(line, -1)) || line == "[]" {
			continue
		}
		p.Errorf(configmap.Place{Key: key, Line: number}, "expected a public key or its SHA256: fingerprint (%s)%s",
			cmp.Or(yamltree.PasteHint(line), "see ssh-keygen -lf"), p.lock())
	}
	for i, line := range strings.Split(text, "\n") {
		if strings.HasPrefix(strings.TrimSpace(line), "#") && len(fingerprintsIn(line)) > 0 {
			p.Warnf(configmap.Place{Key: key, Line: i + 1}, "a key in a comment is not revoked (%s)", unfold)
		}
	}
}

const unfold = `give it a line of its own, under | rather than >, which joins lines`

func (p *authorizedParser) parseKeys(text, user string, groups []string) []*Key {
	var keys []*Key
	for number, line := range keyLines(text) {
		key, err := ParseKeyLine(line)
		at := configmap.Place{Key: AuthorizedKeysKey, Line: number}
		switch {
		case err != nil:
			p.Errorf(at, "%v", err)
		case user == AnyUser && !key.Authority:
			p.Errorf(at, `the user "*" takes only cert-authority lines`)
		default:
			key.ConfigMap, key.Line, key.User, key.Groups = p.ConfigMap, number, user, groups
			keys = append(keys, key)
			if slices.ContainsFunc(fingerprintsIn(line), func(other string) bool { return other != key.Fingerprint }) {
				p.Warnf(at, "the second key on the line counts as a comment (%s)", unfold)
			}
		}
	}
	return keys
}
