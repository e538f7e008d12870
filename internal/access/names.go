package access

import (
	"fmt"
	"regexp"
	"strings"
)

// AnyUser, as the user of an authorized ConfigMap, lets a certificate
// authority name the users.
const AnyUser = "*"

const groupPrefix = "group:"

var (
	nameInText = regexp.MustCompile(`[A-Za-z0-9._@-]+`)
	wholeName  = regexp.MustCompile(`^[A-Za-z0-9._@-]{1,255}$`)
)

// CheckName refuses what cannot be the name of a user or a group.
func CheckName(name string) error {
	if !wholeName.MatchString(name) {
		return fmt.Errorf("%.80q is not a name (use letters, digits and . _ @ -)", name)
	}
	return nil
}

// A Subject is whom an entry of allows is about.
type Subject struct {
	Name  string
	Group bool
}

// ParseSubject reads "alice" or "group:dba".
func ParseSubject(text string) (Subject, error) {
	name, isGroup := strings.CutPrefix(text, groupPrefix)
	if CheckName(name) != nil {
		return Subject{}, fmt.Errorf("%.80q is neither a user nor group:NAME (names have letters, digits and . _ @ -)", text)
	}
	return Subject{Name: name, Group: isGroup}, nil
}

func (s Subject) String() string {
	if s.Group {
		return groupPrefix + s.Name
	}
	return s.Name
}
