package access

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/postern-dev/postern/internal/policy/spelling"
	"github.com/postern-dev/postern/internal/policy/yamltree"
)

// ApprovalField is the field that turns an entry's grants into offers, which hold only once they are asked for and approved.
const ApprovalField = "approval"

// SelfApprover is the word in by that makes a request need only a reason.
const SelfApprover = "self"

// The limits of ApprovalTerms.
const (
	DefaultApprovalMax = time.Hour
	LongestApproval    = 30 * day
	MostApprovers      = 10
)

// ApprovalTerms are the value of an entry's approval.
type ApprovalTerms struct {
	// By are those who may approve, and Count is how many of them must. Both are zero if a request needs only a reason.
	By    []Subject
	Count int
	// Max is the longest time that may be asked for.
	Max time.Duration
}

// Approvers returns By as it is written.
func (a *ApprovalTerms) Approvers() []string {
	if a.Count == 0 {
		return []string{SelfApprover}
	}
	names := make([]string, len(a.By))
	for i, subject := range a.By {
		names[i] = subject.String()
	}
	return names
}

// Needs says what a request needs, as in "approval from group:dba".
func (a *ApprovalTerms) Needs() string {
	switch a.Count {
	case 0:
		return "a request with a reason"
	case 1:
		return "approval from " + strings.Join(a.Approvers(), " or ")
	}
	return fmt.Sprintf("approval from %d of %s", a.Count, strings.Join(a.Approvers(), ", "))
}

func (a *ApprovalTerms) equal(o *ApprovalTerms) bool {
	return a == o || a != nil && o != nil && slices.Equal(a.By, o.By) && a.Count == o.Count && a.Max == o.Max
}

// names reports whether a person is one of those who may approve.
func (a *ApprovalTerms) names(person Person) bool {
	return slices.ContainsFunc(a.By, func(subject Subject) bool {
		return subject == Subject{Name: person.User} || subject.Group && slices.Contains(person.Groups, subject.Name)
	})
}

var (
	approvalFields = []string{"by", "max", "count"}
	approvalInText = regexp.MustCompile(`(?im)(^|[{,])\s*["']?by["']?\s*:`)
)

// isMisplacedApproval reports whether a key and its text look like an approval that was not indented enough. The text must look like one
// too, because a stored ConfigMap may have a user or a note of that name.
func isMisplacedApproval(key string, value *yamltree.Node) bool {
	isTerm := func(f yamltree.Field) bool { return slices.Contains(approvalFields, strings.ToLower(f.Key)) }
	return (slices.ContainsFunc(value.Fields, isTerm) || approvalInText.MatchString(value.Text)) &&
		spelling.Misspelt(key, []string{ApprovalField}) != ""
}

// approvalTerms reads the value of approval. An error in it voids the entry, as any other does.
func (p *allowsParser) approvalTerms(path string, field yamltree.Field) *ApprovalTerms {
	terms, node, errorsBefore := &ApprovalTerms{Max: DefaultApprovalMax, Count: 1}, field.Value, p.Errors()
	if node.Kind != yamltree.Map || node.Error != "" {
		const example = "expected a mapping such as {by: [group:dba], max: 4h}, found %s"
		p.Errorf(p.at(field.Line, path), "%s", cmp.Or(node.Error, fmt.Sprintf(example, node.Kind)))
		return terms
	}
	for _, term := range node.Fields {
		var err error
		switch {
		case term.Error != "":
			err = errors.New(term.Error)
		case term.Key == "by":
			err = terms.setBy(term.Value)
		case term.Key == "max":
			err = terms.setMax(term.Value)
		case term.Key == "count":
			err = terms.setCount(term.Value)
		default:
			err = fmt.Errorf("unknown field (%s)", spelling.Suggest(term.Key, approvalFields))
		}
		if err != nil {
			p.Errorf(p.at(term.Line, path+"."+term.Key), "%v", err)
		}
	}
	if err := terms.complete(); err != nil && p.Errors() == errorsBefore {
		p.Errorf(p.at(field.Line, path), "%v", err)
	}
	return terms
}

// complete checks the fields against each other.
func (a *ApprovalTerms) complete() error {
	isSelf := func(subject Subject) bool { return subject.lower() == Subject{Name: SelfApprover} }
	isGroup := func(subject Subject) bool { return subject.Group }
	switch self := slices.ContainsFunc(a.By, isSelf); {
	case a.By == nil:
		return errors.New("has nobody in by (name users, group:NAME, or self to ask only for a reason)")
	case self && (len(a.By) > 1 || a.Count > 1):
		return errors.New("self needs no approver, so it cannot be combined with others or with a count")
	case self:
		a.By, a.Count = nil, 0
	case a.Count > len(a.By) && !slices.ContainsFunc(a.By, isGroup):
		return fmt.Errorf("count is %d, but by names only %d", a.Count, len(a.By))
	}
	return nil
}

func (a *ApprovalTerms) setBy(node *yamltree.Node) error {
	if _, cause := node.FirstError(); cause != "" {
		return errors.New(cause)
	}
	for _, item := range node.Elements() {
		text, err := item.Word("a user or group:NAME, with no space after the colon")
		if err != nil {
			return err
		}
		subject, err := ParseSubject(text)
		if err != nil {
			return err
		}
		if !slices.Contains(a.By, subject) {
			a.By = append(a.By, subject)
		}
	}
	return nil
}

func (a *ApprovalTerms) setMax(node *yamltree.Node) error {
	text, err := node.Word("a time such as 90m, 2h or 7d")
	if err == nil {
		a.Max, err = ParsePeriod(text)
	}
	if err == nil && a.Max > LongestApproval {
		return fmt.Errorf("is longer than %s, which is the limit", FormatPeriod(LongestApproval))
	}
	return err
}

func (a *ApprovalTerms) setCount(node *yamltree.Node) error {
	text, err := node.Word("a number")
	if err != nil {
		return err
	}
	if a.Count, err = strconv.Atoi(text); err != nil || a.Count < 1 || a.Count > MostApprovers {
		return fmt.Errorf("%.80q is not a number from 1 to %d", text, MostApprovers)
	}
	return nil
}
