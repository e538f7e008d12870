package access

import (
	"regexp"
	"slices"
	"strings"

	"github.com/postern-dev/postern/internal/config"
)

// The data keys of an authorized ConfigMap.
const (
	UserKey           = "user"
	GroupsKey         = "groups"
	AuthorizedKeysKey = "authorized_keys"
	RevokedKeysKey    = "revoked_keys"
)

// Authorized is what one authorized ConfigMap says.
type Authorized struct {
	ConfigMap string
	Keys      []*Key

	// Restrictions. They hold even if the ConfigMap is invalid.
	Members []Member
	Revoked []string // fingerprints
	Locked  []string // users whose revoked keys could not be read
}

// A Member puts a user under a group's restrictions, whichever key they use.
type Member struct{ User, Group string }

// ParseAuthorized reads an authorized ConfigMap. It returns whatever can safely
// be enforced, however many problems there are.
func ParseAuthorized(doc config.Document) (*Authorized, []config.Problem) {
	p := authorizedParser{Report: config.Report{ConfigMap: doc.Name}, out: &Authorized{ConfigMap: doc.Name}}
	strays := doc.Check(&p.Report, UserKey, GroupsKey, AuthorizedKeysKey, RevokedKeysKey)
	keysText, groupsText := doc.Text(AuthorizedKeysKey), doc.Text(GroupsKey)

	user := strings.Trim(doc.Text(UserKey), " \t\r\n\"'")
	if user == "" && strings.TrimSpace(keysText+groupsText) != "" {
		p.Errorf(config.Place{Key: UserKey}, "is missing (name the user whom the keys are for)")
	} else if err := CheckName(user); err != nil && user != "" && user != AnyUser {
		p.Errorf(config.Place{Key: UserKey}, "%v", err)
	}
	p.users = nameInText.FindAllString(user, -1)
	if user == AnyUser {
		p.users = []string{AnyUser}
	}

	groups := p.parseGroups(groupsText)
	p.parseRevoked(RevokedKeysKey, doc.Text(RevokedKeysKey))
	for _, stray := range strays { // a misspelt key must not lift a restriction
		key, text := strings.ToLower(stray.Key), strings.ReplaceAll(stray.Text, "\x00", "")
		switch meant := config.Nearest(key, []string{GroupsKey, RevokedKeysKey}); {
		case meant == GroupsKey || strings.Contains(key, "group"):
			p.bind(text)
		case meant == RevokedKeysKey || strings.Contains(key, "revo"):
			p.parseRevoked(stray.Key, text)
		}
	}

	valid := p.Errors() == 0
	if keys := p.parseKeys(keysText, user, groups); valid {
		p.out.Keys = keys
	}
	return p.out, p.Problems
}

type authorizedParser struct {
	config.Report
	users []string // whom restrictions bind: one name, unless the user is invalid
	out   *Authorized
}

// parseGroups reads names set apart by commas or white space, or as a YAML list.
func (p *authorizedParser) parseGroups(text string) []string {
	text = comment.ReplaceAllString(text, "")
	p.bind(text)
	var groups []string
	for _, group := range strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(", \t\r\n[]\"'", r) }) {
		if err := CheckName(group); err != nil {
			p.Errorf(config.Place{Key: GroupsKey}, "%v", err)
		} else if group != "-" {
			groups = append(groups, group)
		}
	}
	slices.Sort(groups)
	return slices.Compact(groups)
}

var comment = regexp.MustCompile(`(?m)(^|\s)#.*$`)

// bind puts the user under the restrictions of every group named in text.
func (p *authorizedParser) bind(text string) {
	for _, group := range nameInText.FindAllString(text, -1) {
		for _, user := range p.users {
			if group != "-" {
				p.out.Members = append(p.out.Members, Member{User: user, Group: group})
			}
		}
	}
}

func (p *authorizedParser) parseRevoked(key, text string) {
	for number, line := range keyLines(text) {
		found := fingerprintsIn(line)
		p.out.Revoked = append(p.out.Revoked, found...)
		if len(found) > 0 && len(found) >= strings.Count(strings.ToUpper(line), "SHA256:") || line == "[]" {
			continue
		}
		remark := ""
		if len(p.users) > 0 {
			p.out.Locked = p.users
			remark = "; " + strings.Join(p.users, ", ") + " is locked until it can be read"
		}
		p.Errorf(config.Place{Key: key, Line: number}, "expected a public key or its SHA256: fingerprint (see ssh-keygen -lf)%s", remark)
	}
}

func (p *authorizedParser) parseKeys(text, user string, groups []string) []*Key {
	var keys []*Key
	for number, line := range keyLines(text) {
		key, err := ParseKeyLine(line)
		at := config.Place{Key: AuthorizedKeysKey, Line: number}
		switch {
		case err != nil:
			p.Errorf(at, "%v", err)
		case user == AnyUser && !key.Authority:
			p.Errorf(at, `the user "*" takes only cert-authority lines`)
		default:
			key.ConfigMap, key.Line, key.User, key.Groups = p.ConfigMap, number, user, groups
			keys = append(keys, key)
		}
	}
	return keys
}

// Narrow returns what admits only those whom both versions of a ConfigMap
// admit, under the restrictions of either. Either may be nil.
func Narrow(was, now *Authorized) *Authorized {
	both := &Authorized{}
	for _, version := range []*Authorized{was, now} {
		if version != nil {
			both.ConfigMap = version.ConfigMap
			both.Members = union(both.Members, version.Members)
			both.Revoked = union(both.Revoked, version.Revoked)
			both.Locked = union(both.Locked, version.Locked)
		}
	}
	if was == nil || now == nil {
		return both
	}
	for _, key := range now.Keys {
		i := slices.IndexFunc(was.Keys, func(old *Key) bool { return old.id() == key.id() && old.optionText == key.optionText })
		if i >= 0 {
			kept := *key
			kept.Groups = slices.DeleteFunc(slices.Clone(key.Groups), func(group string) bool { return !slices.Contains(was.Keys[i].Groups, group) })
			both.Keys = append(both.Keys, &kept)
		}
	}
	return both
}

func union[T comparable](into, more []T) []T {
	seen := make(map[T]bool, len(into))
	for _, v := range into {
		seen[v] = true
	}
	for _, v := range more {
		if !seen[v] {
			into = append(into, v)
		}
	}
	return into
}
