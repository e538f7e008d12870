package catalog

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/condition"
)

// A Question is whether a user could do something, with any of their keys or sign-ins.
type Question struct {
	User   string
	Action access.Action
	Target address.Address
	At     time.Time

	// What is not known may be left out.
	Source   netip.Addr
	Resolved []netip.Addr
	// Principals are those of the user's certificate, besides the user's name. nil means unknown.
	Principals []string
	// Groups, unless it is nil, supposes a sign-in with these groups in place of those that the user has.
	Groups []string

	// isService means that a short name is taken to lead to a Service.
	isService bool
	// onlySignIn leaves out the keys that ConfigMaps list.
	onlySignIn bool
}

// SetTarget reads a target, to dial or to listen on.
func (q *Question) SetTarget(text string, listen bool) (err error) {
	if listen {
		q.Action = access.Listen
		q.Target, err = address.ParseListen(text)
		return err
	}
	q.Action = access.Dial
	if q.Target, err = address.Parse(text); err == nil && q.Target.Host == "" && q.Target.Path == "" {
		err = fmt.Errorf("%q has no host to dial (is it an address to listen on?)", text)
	}
	return err
}

// ParseIP reads a Question's Source, or one of its Resolved.
func ParseIP(text string) (netip.Addr, error) {
	ip, err := netip.ParseAddr(text)
	if err != nil {
		return ip, fmt.Errorf("%q is not an IP address", text)
	}
	return ip, nil
}

// An Answer is the gateway's verdict for the key with the most access.
type Answer struct {
	User    string `json:"user"`
	Allowed bool   `json:"allowed"`
	Reason  string `json:"reason,omitempty"`

	// What decided, if a ConfigMap did.
	ConfigMap string    `json:"configMap,omitempty"`
	Subject   string    `json:"subject,omitempty"`
	Pattern   string    `json:"pattern,omitempty"`
	When      string    `json:"when,omitempty"`
	Until     time.Time `json:"until,omitzero"`
	Key       string    `json:"key,omitempty"`

	// Issuer and Groups are those of the key's sign-in. One that is only Supposed has no Key and no Issuer.
	Issuer   string   `json:"issuer,omitempty"`
	Groups   []string `json:"groups,omitempty"`
	Supposed bool     `json:"supposed,omitempty"`

	// Approval is the ID of the approval by which it is allowed, and Approvers gave that.
	Approval  string   `json:"approval,omitempty"`
	Approvers []string `json:"approvers,omitempty"`
	// MayAsk is set by WithOffer, if it is not allowed and the user may be able to ask for it.
	MayAsk *Offer `json:"mayAsk,omitempty"`

	// Principals is set if the answer holds only for a certificate that has one of them.
	Principals []string `json:"principals,omitempty"`
	// Depends lists what the commands cannot see and could change the answer.
	Depends []string `json:"depends,omitempty"`
	// DependsOnServices means that the first of them is about Services.
	DependsOnServices bool `json:"-"`
	// DependsOnSignIn means that the last of them is about a sign-in.
	DependsOnSignIn bool `json:"-"`
	// As is set if the answer holds only for a client that types this spelling of the target.
	As string `json:"as,omitempty"`
}

// Ask answers a question. Where one grant or key outlasts another, it names the later.
func (c *Catalog) Ask(q Question) Answer {
	if q.Action == access.Dial && q.Target.Host == "localhost" && q.Resolved == nil { // it needs no DNS
		q.Resolved = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1})}
	}
	answer := c.askOnce(q)
	for answer.Allowed && answer.Until.After(q.At) {
		q.At = answer.Until
		later := c.askOnce(q)
		if later.rank() < answer.rank() {
			break
		}
		answer = later
	}
	if !answer.Allowed && answer.ConfigMap == "" && q.Action == access.Dial {
		answer.Reason += c.nearMiss(q)
	}
	return answer
}

// nearMiss names a target that the user may dial and whose name is a longer or shorter
// form of the one asked about, as postgres.db.svc is of postgres.
func (c *Catalog) nearMiss(q Question) string {
	asked := q.Target
	for _, entry := range c.EntriesFor(access.Subject{Name: q.User}) {
		for _, pattern := range entry.Dial {
			held, _ := pattern.Exact()
			q.Target.Host, q.Resolved = held.Host, nil
			if (strings.HasPrefix(held.Host, asked.Host+".") || strings.HasPrefix(asked.Host, held.Host+".")) && c.askOnce(q).Allowed {
				return fmt.Sprintf(" (did you mean %s? %s)", q.Target, c.difference(asked, q.Target))
			}
		}
	}
	return ""
}

// difference says why two similar names are not one target.
func (c *Catalog) difference(asked, held address.Address) string {
	askedRef, heldRef := c.Table.RefOf(asked), c.Table.RefOf(held)
	switch {
	case !askedRef.IsValid() || !heldRef.IsValid():
		return "Names are compared as typed"
	case askedRef.Service.Namespace != heldRef.Service.Namespace && !strings.Contains(asked.Host, "."):
		return "A name with no dot is in the gateway's namespace, " + askedRef.Service.Namespace
	}
	return "That is another target"
}

func (c *Catalog) askOnce(q Question) Answer {
	var answers []Answer
	for _, key := range c.KeysOf(q.User) {
		if !q.onlySignIn {
			answers = append(answers, c.askWithEachPrincipal(key, q)...)
		}
	}
	answers = append(answers, c.askSignIns(q)...)
	if answers == nil {
		return Answer{User: q.User, Reason: c.noKeyReason(q.User)}
	}
	best := slices.MaxFunc(answers, func(a, b Answer) int { return a.rank() - b.rank() })
	if best.Principals == nil {
		return best
	}
	var principals []string
	for _, answer := range answers {
		if answer.rank() == best.rank() && answer.Key == best.Key {
			principals = append(principals, answer.Principals...)
		}
	}
	slices.Sort(principals)
	best.Principals = slices.Compact(principals)
	best.Depends = append(best.Depends, "the certificate's principals (--principals): it needs "+strings.Join(best.Principals, " or "))
	return best
}

// askWithEachPrincipal tries a line's principals one at a time, because each may bring other lines of the same CA.
func (c *Catalog) askWithEachPrincipal(key *access.Key, q Question) (answers []Answer) {
	if q.Principals != nil || key.Principals() == nil || slices.Contains(key.Principals(), q.User) {
		answers = append(answers, c.askWith(key, q))
	}
	if q.Principals != nil {
		return answers
	}
	for _, principal := range key.Principals() {
		q.Principals = []string{principal}
		answer := c.askWith(key, q)
		if answer.Allowed || answer.Depends != nil {
			answer.Principals = q.Principals
		}
		answers = append(answers, answer)
	}
	return answers
}

// rank orders answers: higher ones allow more, or assume less.
func (a Answer) rank() int {
	switch {
	case a.Allowed && a.Depends == nil:
		return 6
	case a.Allowed && a.Principals == nil:
		return 5
	case a.Allowed:
		return 4
	case a.Depends != nil && a.Principals == nil:
		return 3
	case a.Depends != nil:
		return 2
	case a.ConfigMap != "":
		return 1
	}
	return 0
}

func (c *Catalog) askWith(key *access.Key, q Question) Answer {
	request := access.Request{Login: key.Holder(q.User, q.Source, q.Principals...), Action: q.Action, Target: q.Target, Resolved: q.Resolved}
	v := c.decide(request, q)
	a := Answer{
		User: q.User, Allowed: v.Allowed() || v.Outcome == access.AllowedByName, Reason: v.Reason,
		ConfigMap: v.ConfigMap, Subject: v.Subject.String(), Pattern: v.Pattern, When: v.Condition, Until: v.Until, Key: key.Fingerprint,
	}
	a.Approval, a.Approvers = v.Approval, c.approversOf(q.User, v.Approval)
	depends := func(format string, args ...any) { a.Depends = append(a.Depends, fmt.Sprintf(format, args...)) }
	if v.Unresolved() {
		grants, denies := c.Table.ByAddress(request, q.At)
		switch host := q.Target.Host; {
		case !a.Allowed && grants != nil:
			depends("the gateway's DNS: allowed if %s resolves into %s", host, strings.Join(grants, " or "))
		case a.Allowed && denies != nil:
			depends("the gateway's DNS: denied if %s resolves into %s", host, strings.Join(denies, " or "))
		}
		if host, _, _ := address.Split(v.Pattern); a.Allowed && strings.Contains(host, "*") {
			depends("the gateway's DNS: denied if %s resolves to a loopback or link-local address, or to the gateway", q.Target.Host)
		}
	}
	if q.Action == access.Dial {
		unseen := c.unseenFor(request, q.At, a)
		if ref := c.Table.RefOf(q.Target); v.IfService != nil && c.mayBeUnseenService(ref) {
			outcome := "allowed"
			if a.Allowed {
				outcome = "denied"
			}
			unseen = append(unseen, fmt.Sprintf("%s: %s if it exists", c.unseenService(ref.Service), outcome))
		}
		a.Depends, a.DependsOnServices = append(unseen, a.Depends...), unseen != nil
	}
	if errors.Is(v.ConditionErr, condition.ErrNoSource) {
		depends("the client's address (--from), which the condition in %s reads", v.ConfigMap)
	}
	if a.Allowed && key.LimitsSource() && !q.Source.IsValid() {
		depends("the client's address (--from): the key in %s has a from= option", key.ConfigMap)
	}
	if a.Allowed && key.Authority {
		depends("a valid certificate from the CA in %s", key.ConfigMap)
	}
	return a
}

// decide asks as the gateway does: by name, and then with the addresses of the name, if the Services that were seen give them.
func (c *Catalog) decide(request access.Request, q Question) access.Verdict {
	verdict, ref := c.Table.DecideIgnoringOffers(request, q.At), c.Table.RefOf(q.Target)
	if !verdict.Unresolved() || !ref.IsValid() {
		return verdict
	}
	if verdict.Lookup != ref.Full { // a grant with a trailing dot leads the name out of the cluster
		if q.isService {
			return access.Verdict{}
		}
		return verdict
	}
	if ips := c.seen.Resolve(ref); len(ips) > 0 {
		request.Resolved, request.LookedUp = ips, ref.Full
		return c.Table.DecideIgnoringOffers(request, q.At)
	}
	if verdict.IfService != nil && (q.isService || ref.Pod == "" && c.seen.LookupService(ref.Service) != nil) {
		return *verdict.IfService
	}
	return verdict
}

// AskAnySpelling is Ask for a user who may type any spelling of the target's Service. That matters where permitopen or a condition
// tells the spellings apart.
func (c *Catalog) AskAnySpelling(q Question) Answer {
	best, typed, ref := c.Ask(q), q.Target, c.Table.RefOf(q.Target)
	uncertain := c.mayBeUnseenService(ref)
	isHost := ref.Short && !uncertain && c.seen.LookupService(ref.Service) == nil
	if best.Allowed || q.Action != access.Dial || !ref.IsValid() || isHost {
		return best
	}
	hosts := slices.Collect(c.Table.Spellings(ref))
	if svc := c.seen.LookupService(ref.Service); svc != nil && ref.Pod == "" && q.Resolved == nil {
		for _, ip := range svc.ClusterIPs {
			hosts = append(hosts, ip.String())
		}
	}
	q.isService = true
	for _, host := range hosts {
		q.Target = address.Address{Host: host, Port: typed.Port}
		if q.Target == typed {
			continue
		}
		answer := c.Ask(q)
		if answer.Allowed && uncertain {
			answer.Allowed, answer.DependsOnServices = false, true
			answer.Depends = slices.Insert(answer.Depends, 0, c.unseenService(ref.Service)+": allowed if it exists")
		}
		if answer.rank() > best.rank() && (answer.Allowed || answer.Depends != nil) {
			answer.As = q.Target.String()
			best = answer
		}
	}
	return best
}

// WhoCan asks for every user and every spelling, and returns the answers that are or may be yes, and those of the users who may ask.
// The user "*" stands for anyone else whom a CA names, or who signs in with a group.
func (c *Catalog) WhoCan(q Question) []Answer {
	answers, offers := []Answer{}, c.newOffers()
	approved := c.usersApprovedFor(q)
	for _, q.User = range distinct(append(c.Users(), approved...)) {
		subject, ask := access.Subject{Name: q.User}, func(in *Catalog) Answer { return in.AskAnySpelling(q) }
		answer := ask(c)
		if slices.Contains(approved, q.User) { // an approval outlasts a sign-in, and works again with the next
			answer = c.NoteSignIn(q, answer)
		}
		switch answer = offers.addTo(answer, c.EntriesFor(subject), ask); {
		case answer.Allowed || answer.Depends != nil:
			answers = append(answers, answer)
		case answer.MayAsk != nil:
			answers = append(append(answers, answer), c.whoeverSignsIn(subject, q)...)
		case c.HasIssuer():
			answers = append(answers, offers.whoeverSignsIn(subject, q)...)
		}
	}
	for _, group := range c.grantedGroups() {
		answers = append(answers, offers.whoeverSignsIn(access.Subject{Name: group, Group: true}, q)...)
	}
	return answers
}
