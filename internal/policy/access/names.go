package access

import (
	"fmt"
	"regexp"
	"strings"
)

// AnyUser is the user of an authorized ConfigMap that lets a certificate
// authority name the users.
const AnyUser = "*"

const groupPrefix = "group:"

// A user's name may contain + and ', as an email address does. It cannot start with either or end with ', so that quotes and diff
// markers are not read as part of it. A group's name contains neither, because quotes separate the names in groups.
const (
	groupNamePattern = `[A-Za-z0-9._@-]+`
	userNamePart     = `[A-Za-z0-9._@-][A-Za-z0-9._@+-]*`
	userNamePattern  = userNamePart + `(?:'` + userNamePart + `)*`
	longestName      = 255
)

var (
	nameInText  = regexp.MustCompile(userNamePattern)
	groupInText = regexp.MustCompile(groupNamePattern)
)

func isWhole(pattern *regexp.Regexp, name string) bool {
	return name != "" && len(name) <= longestName && pattern.FindString(name) == name
}

// CheckName returns an error unless name is a valid user name.
func CheckName(name string) error {
	if !isWhole(nameInText, name) {
		return fmt.Errorf("%.80q is not a name (use letters, digits and . _ @ -, with + or ' only inside it)", name)
	}
	return nil
}

// CheckGroupName returns an error unless name is a valid group name.
func CheckGroupName(name string) error {
	if !isWhole(groupInText, name) {
		return fmt.Errorf("%.80q is not a name (use letters, digits and . _ @ -)", name)
	}
	return nil
}

// A Subject is the user or group to which an entry of allows applies.
type Subject struct {
	Name  string
	Group bool
}

// ParseSubject reads "alice" or "group:dba".
func ParseSubject(text string) (Subject, error) {
	name, isGroup := strings.CutPrefix(text, groupPrefix)
	check := CheckName
	if isGroup {
		check = CheckGroupName
	}
	if check(name) != nil {
		return Subject{}, fmt.Errorf("%.80q is neither a user nor group:NAME "+
			"(names have letters, digits and . _ @ -, and a user's may have + or ' inside it)", text)
	}
	return Subject{Name: name, Group: isGroup}, nil
}

func (s Subject) String() string {
	if s.Group {
		return groupPrefix + s.Name
	}
	return s.Name
}
