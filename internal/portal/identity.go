package portal

// This file has the commands whoami, login and logout.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/issuer"
	"github.com/postern-dev/postern/internal/printable"
)

// An identity is the JSON that whoami, login and logout print.
type identity struct {
	User          string    `json:"user,omitempty"`
	Key           string    `json:"key"`
	SignedIn      bool      `json:"signedIn"`
	Issuer        string    `json:"issuer,omitempty"`
	Subject       string    `json:"subject,omitempty"`
	Groups        []string  `json:"groups,omitempty"`
	IgnoredGroups []string  `json:"ignoredGroups,omitempty"`
	Until         time.Time `json:"until,omitzero"`
	Error         string    `json:"error,omitempty"`
	// SignInPorts tell a guest's client from which local ports to forward to the page.
	SignInPorts []uint16 `json:"signInPorts,omitempty"`
}

func identityOf(s access.SignedIn) identity {
	return identity{
		User: s.User, Key: s.Key, SignedIn: true, Issuer: s.Issuer, Subject: s.Subject, Groups: s.Groups, IgnoredGroups: s.Ignored,
		Until: s.Until.Truncate(time.Second),
	}
}

func (id identity) String() string {
	var text strings.Builder
	line := func(label, value string) {
		if value != "" {
			fmt.Fprintf(&text, "%-9s%s\n", label+":", printable.String(value))
		}
	}
	line("user", id.User)
	line("groups", cmp.Or(strings.Join(id.Groups, ", "), "none"))
	if id.IgnoredGroups != nil {
		line("ignored", fmt.Sprintf("%q, which cannot be written in allows", id.IgnoredGroups))
	}
	line("key", id.Key)
	line("issuer", id.Issuer)
	line("subject", id.Subject)
	if !id.Until.IsZero() {
		line("until", id.Until.Format(time.RFC3339))
	}
	return text.String()
}

func (v *visit) whoami() identity {
	who, table := v.holder(), v.signIns.Table()
	if _, isGuest := v.Principal(); isGuest {
		return identity{Key: who.Fingerprint, SignInPorts: v.signInPorts()}
	}
	if signedIn, err := table.SignInOf(who.Fingerprint, time.Now()); err == nil && signedIn.User == who.User {
		return identityOf(signedIn)
	}
	until := table.Decide(access.Request{Login: who.Login, Action: access.LogIn}, time.Now()).Until
	return identity{User: who.User, Key: who.Fingerprint, Groups: table.GroupsOf(who.Login, time.Now()), Until: until}
}

func (v *visit) runWhoami(context.Context, call) (reply, error) {
	id := v.whoami()
	return reply{text: id.String(), json: encode(id)}, nil
}

func (v *visit) runLogout(ctx context.Context, _ call) (reply, error) {
	key := v.holder().Fingerprint
	user, err := v.signIns.LogOut(context.WithoutCancel(ctx), key) // it ends this very connection
	return reply{text: "Logged " + user + " out.\n", json: encode(identity{User: user, Key: key})}, err
}

func (v *visit) runLogin(ctx context.Context, c call) (reply, error) {
	id, err := v.login(ctx, c)
	text := fmt.Sprintf("Signed in as %s until %s. Log in with: ssh %s\n", id.User, id.Until.Format(time.RFC3339), v.Destination(id.User))
	return reply{text: text, json: encode(id)}, err
}

func (v *visit) login(ctx context.Context, command call) (identity, error) {
	token, reason := "", "this gateway has no issuer that takes a token"
	// An invalid issuer may be the one that a job wants, and the job must not be told that it gave no token.
	mayTakeTokens := func(i *issuer.Issuer) bool { return i.Invalid || i.ForJobs() }
	if slices.ContainsFunc(v.signIns.Table().Issuers(), mayTakeTokens) {
		reason = "no token was given"
		if !command.Terminal {
			token = strings.TrimSpace(strings.TrimPrefix(command.Input(), "\ufeff"))
		}
	}
	if token == "" {
		return identity{}, errors.New(reason + ".\n\n" + strings.TrimSuffix(v.instructions(), "\n"))
	}
	signedIn, err := v.signIns.LogIn(ctx, v.holder(), token)
	if err != nil {
		return identity{}, errors.New(printable.String(err.Error()))
	}
	v.SignedIn()
	return identityOf(signedIn), nil
}
