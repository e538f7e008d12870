package catalog

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/issuer"
)

// This file answers for people who are not signed in. Nobody can tell which claims a provider would give them, so a copy of the table
// gets an issuer of the same name that takes the user and the groups as they are given. Everything else is the gateway's decision.

const (
	supposedKey = "of a supposed sign-in"
	// anyoneElse is a user whom no ConfigMap names.
	anyoneElse = "anyone-else@postern.invalid"
)

var literalIssuer = sync.OnceValue(func() *issuer.Issuer {
	parsed, _ := issuer.Parse(configmap.Document{Values: []configmap.Value{
		{Key: issuer.URLKey, Text: "https://postern.invalid"},
		{Key: issuer.AudienceKey, Text: "postern"},
		{Key: issuer.RequireKey, Text: "true"},
		{Key: issuer.UserKey, Text: "claims.user"},
		{Key: issuer.GroupsKey, Text: "claims.groups"},
		{Key: issuer.SessionKey, Text: "876000h"}, // so that it outlasts the grants
	}})
	return parsed
})

// withSignIn returns a copy of the catalog in which the user of a question has just signed in.
func (c *Catalog) withSignIn(issuerName string, q Question) (*Catalog, access.SignedIn, error) {
	supposed, by := *c, *literalIssuer()
	supposed.Table, by.Name = c.Table.Clone(), issuerName
	claims, _ := json.Marshal(struct { // strings cannot fail
		User   string   `json:"user"`
		Groups []string `json:"groups,omitempty"`
	}{q.User, q.Groups})
	supposed.Table.SetIssuer(by.Name, &by, func(string) {})
	supposed.Table.SetSignIn(supposedKey, &access.SignIn{
		Issuer: by.Name, Binding: by.Binding(), Key: supposedKey, User: q.User, Claims: claims, Since: q.At, Ends: q.At.Add(by.Session),
	}, func(string) {})
	signedIn, err := supposed.Table.SignInOf(supposedKey, q.At)
	return &supposed, signedIn, err
}

// askSupposedSignIn answers for the first valid issuer that may give the user's name. Issuers differ in nothing else that decides.
func (c *Catalog) askSupposedSignIn(q Question) (refusal []Answer) {
	for _, by := range c.Table.Issuers() {
		if by.Invalid {
			continue
		}
		supposed, signedIn, err := c.withSignIn(by.Name, q)
		if err != nil {
			refusal = []Answer{{User: q.User, Reason: fmt.Sprintf("%s cannot sign in: %v", q.User, err)}}
			continue
		}
		answer := supposed.askWith(signedIn.Line(), q)
		answer.Key, answer.Groups, answer.Supposed = "", signedIn.Groups, true
		if answer.Until.Equal(signedIn.Until) {
			answer.Until = time.Time{}
		}
		return []Answer{answer}
	}
	return refusal
}

// MaySignIn reports whether an issuer, valid or not, may give the name of a user or a group.
func (c *Catalog) MaySignIn(subject access.Subject) bool {
	if subject.Group {
		return c.HasIssuer()
	}
	return slices.ContainsFunc(c.Table.Issuers(), func(by *issuer.Issuer) bool {
		_, _, err := c.withSignIn(by.Name, Question{User: subject.Name})
		return err == nil
	})
}

// CheckSupposed returns an error if a sign-in with a Question's Groups cannot be supposed.
func (c *Catalog) CheckSupposed(groups []string) error {
	for _, group := range groups {
		if err := access.CheckGroupName(group); err != nil {
			return err
		}
	}
	if groups != nil && !slices.ContainsFunc(c.Table.Issuers(), func(by *issuer.Issuer) bool { return !by.Invalid }) {
		return errors.New("it supposes a sign-in, but there is no valid issuer")
	}
	return nil
}

// askIfSignedIn reports whether a sign-in with the groups may be allowed. A condition that fails counts, because it may read the name
// or further groups.
func (c *Catalog) askIfSignedIn(q Question, groups ...string) (Answer, bool) {
	q.Groups, q.onlySignIn = append([]string{}, groups...), true
	answer := c.AskAnySpelling(q)
	return answer, answer.Supposed && (answer.Allowed || answer.Depends != nil || answer.When != "")
}

// grantedGroups returns the groups that a sign-in could bring and that have a grant, sorted.
func (c *Catalog) grantedGroups() (groups []string) {
	for subject, entries := range c.entries {
		if subject.Group && c.HasIssuer() && slices.ContainsFunc(entries, (*access.Entry).HasGrants) {
			groups = append(groups, subject.Name)
		}
	}
	slices.Sort(groups)
	return groups
}

// NoteSignIn adds to a refusal that a sign-in may lift it, unless the question has supposed one.
func (c *Catalog) NoteSignIn(q Question, a Answer) Answer {
	if a.Allowed || q.Groups != nil || !c.MaySignIn(access.Subject{Name: q.User}) {
		return a
	}
	depends := "a sign-in and its groups: may be allowed if " + q.User + " signs in"
	if _, byName := c.askIfSignedIn(q); !byName {
		groups := slices.DeleteFunc(c.grantedGroups(), func(group string) bool {
			_, may := c.askIfSignedIn(q, group)
			return !may
		})
		if len(groups) == 0 {
			return a
		}
		depends += " with group:" + strings.Join(groups, " or group:")
	}
	a.Depends, a.DependsOnSignIn = append(a.Depends, depends), true
	return a
}

// whoeverSignsIn returns the answer, if it may be yes, for whoever signs in under a name or with a group.
func (c *Catalog) whoeverSignsIn(subject access.Subject, q Question) []Answer {
	shown, how, groups := subject.Name, "under this name", []string(nil)
	q.User = subject.Name
	if subject.Group {
		shown, how, groups = access.AnyUser, "with "+subject.String(), []string{subject.Name}
		q.User = anyoneElse
	}
	answer, may := c.askIfSignedIn(q, groups...)
	if !may {
		return nil
	}
	depends := "a sign-in: whoever signs in " + how
	if answer.When != "" {
		depends += ", if the condition in " + answer.ConfigMap + " holds"
	}
	answer.User, answer.Allowed, answer.Reason = shown, false, ""
	answer.Depends = slices.Insert(answer.Depends, 0, depends)
	return []Answer{answer}
}
