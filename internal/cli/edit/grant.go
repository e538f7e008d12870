package edit

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// A Grant is what to give a user or a group.
type Grant struct {
	Subject   access.Subject
	Action    access.Action
	Targets   []string
	Selection Selection
	Expires   time.Time // of the grant of Targets and Selection; zero for never
	Approval  Approval  // that Targets and Selection need

	KeyLines    []string
	ReplaceKeys bool
	Groups      []string
}

// Grant adds a grant to the draft. Each target gets a ConfigMap of its own, so that it has its own expiry.
func (d *Draft) Grant(g Grant) (err error) {
	if err := g.check(); err != nil {
		return err
	}
	if g.Action == access.Dial {
		if g.Targets, err = d.expandTargets(g.Targets, catalog.OnlyPort); err != nil {
			return err
		}
		for _, target := range g.Targets {
			if err := d.catalog().CheckTarget(target); err != nil {
				d.note("%s: %v", target, err)
			}
		}
	}
	if g.KeyLines != nil {
		before := d.catalog().SignIns(g.Subject.Name, d.now)
		d.addKeys(g)
		d.noteDisplacedSignIns(before)
	} else if g.Groups != nil {
		if err := d.joinGroups(g.Subject.Name, g.Groups); err != nil {
			return err
		}
	}
	for _, target := range g.Targets {
		if err := d.grantTarget(g, target); err != nil {
			return err
		}
	}
	if g.Selection.Selector != "" {
		if err := d.grantSelection(g); err != nil {
			return err
		}
	}
	d.noteObstacles(g)
	return nil
}

func (g Grant) check() error {
	selects := g.Selection.Selector != ""
	switch err := g.Selection.check(); {
	case err != nil:
		return err
	case selects && g.Action == access.Listen:
		return errors.New("--selector picks Services to dial, so it cannot be used with --listen")
	case g.Approval.By == nil && (g.Approval.Max != 0 || g.Approval.Count != 0), g.Approval.By != nil && len(g.Approval.By) == 0:
		return errors.New("--approval-by must name who approves: a user, group:NAME, or self to ask only for a reason")
	case g.Approval.By != nil && (g.Targets == nil && !selects || g.Groups != nil || g.Action == access.Listen):
		return errors.New("only targets to dial can be asked for, so --approval-by needs one, and cannot be used with --listen or --group")
	case g.Targets == nil && !selects && g.KeyLines == nil && g.Groups == nil:
		return errors.New("nothing to grant (give a target, --selector, --key or --group)")
	case g.Subject.Group && (g.KeyLines != nil || g.Groups != nil):
		return errors.New("a group has no keys and no groups")
	case g.ReplaceKeys && g.KeyLines == nil:
		return errors.New("--replace-keys needs --key")
	case !g.Expires.IsZero() && (g.Targets == nil && !selects || g.Groups != nil):
		return errors.New("--for limits targets; keys and membership of a group do not expire (grant those separately)")
	}
	return checkGroups(g.Groups)
}

func checkGroups(groups []string) error {
	if groups != nil && len(groups) == 0 { // such as from a variable that is not set
		return errors.New("--group: the name is empty")
	}
	for _, group := range groups {
		if err := access.CheckGroupName(group); err != nil {
			return fmt.Errorf("--group: %w", err)
		}
	}
	return nil
}

func (d *Draft) grantTarget(g Grant, target string) error {
	if _, err := access.ParsePattern(target, g.Action); err != nil {
		return err
	}
	words := []string{g.Subject.String(), target}
	if g.Action == access.Listen {
		words = []string{g.Subject.String(), "listen", strings.TrimPrefix(target, ":")}
	}
	return d.grantField(g, words, patternsField(g.Action, []string{target}))
}

// grantField writes a ConfigMap, named after the words, whose entry has one field besides its approval and its expiry.
func (d *Draft) grantField(g Grant, words []string, field string) error {
	if g.Approval.By != nil {
		words, field = append(words, "on-request"), field+"\n  "+g.Approval.field()
	}
	if !g.Expires.IsZero() {
		words = append(words, "temporary")
	}
	expires := g.Expires
	name := d.chooseName(words, func(cm *corev1.ConfigMap) bool { // reuse only one that holds exactly this grant
		entries := d.parseAllows(cm).Entries
		if len(entries) != 1 || len(cm.Data) != 1 || entries[0].Expires.IsZero() != g.Expires.IsZero() ||
			cm.Data[access.AllowsKey] != entryText(g.Subject, field, entries[0].Expires) {
			return false
		}
		if isImmutable(cm) && entries[0].Expires.Before(expires) {
			return false
		}
		if _, inForce := cm.Labels[d.settings.LabelKey]; inForce && entries[0].Expires.After(expires) {
			expires = entries[0].Expires
			d.note("%s already lasts longer, until %s, and is not changed (revoke it first to shorten it)", cm.Name, expires.Format(time.RFC3339))
		}
		return true
	})
	cm := d.put(name, configmap.Allows, map[string]string{access.AllowsKey: entryText(g.Subject, field, expires)})
	item := d.parseAllows(cm)
	if configmap.Invalid(item.Problems) {
		return errors.New(approvalFlagOf(item.Problems[0]) + item.Problems[0].Cause)
	}
	if g.Approval.By != nil {
		d.noteOnOffer(item.Entries[0])
	}
	return nil
}

func patternsField(action access.Action, targets []string) string {
	return fmt.Sprintf("%s: %s", action, flowList(targets...))
}

func entryText(subject access.Subject, field string, expires time.Time) string {
	text := fmt.Sprintf("%s:\n  %s\n", subjectKey(subject), field)
	if !expires.IsZero() {
		text += "  expires: " + expires.UTC().Format(time.RFC3339) + "\n"
	}
	return text
}

// subjectKey quotes the names that YAML would not read as plain text.
func subjectKey(subject access.Subject) string {
	if text := subject.String(); plainText.MatchString(text) {
		return text
	}
	return fmt.Sprintf("%q", subject) // a name holds nothing that needs an escape
}

func flowList(words ...string) string {
	var list strings.Builder
	encoder := json.NewEncoder(&list)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(words) // strings cannot fail
	return strings.TrimSpace(strings.ReplaceAll(list.String(), `","`, `", "`))
}

// noteObstacles warns if a grant will not have the intended effect.
func (d *Draft) noteObstacles(g Grant) {
	c := d.catalog()
	for _, group := range g.Groups {
		if c.EntriesOf(access.Subject{Name: group, Group: true}) == nil {
			d.note("nothing is granted to group:%s yet", group)
		}
	}
	if g.Subject.Group {
		if !c.HasMembers(g.Subject.Name) && !c.HasIssuer() {
			d.note("no key belongs to %s yet%s", g.Subject, c.SuggestGroup(g.Subject.Name))
		}
		return
	}
	if login := d.askLogin(g.Subject); !login.Allowed {
		where := ""
		if d.Location.Name != "" {
			where = " to the gateway in " + d.Location.Name
		}
		d.note("%s cannot log in%s: %s", g.Subject, where, login.Reason)
		return
	}
	for _, target := range g.Targets {
		q := d.questionAbout(g.Subject, g.Action)
		if q.SetTarget(target, g.Action == access.Listen) != nil { // it is a pattern, not a single target
			continue
		}
		if answer := c.WithOffer(q, (*catalog.Catalog).Ask); !answer.Allowed && (g.Approval.By == nil || answer.MayAsk == nil) {
			d.note("%s is still refused: %s", target, answer.Reason)
		}
		if !g.Expires.IsZero() && g.Approval.By == nil {
			q.At = g.Expires
			if later := c.Ask(q); later.Allowed && !slices.Contains(d.touched, later.ConfigMap) {
				d.note("%s can still %s %s after that, through %s", g.Subject, g.Action, target, later.ConfigMap)
			}
		}
	}
}
