// Package brokertest sets up the access table for tests of the broker and its fronts.
package brokertest

import (
	"crypto/ed25519"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/enforce"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// A Table is a synced State in which some users have one key.
type Table struct {
	State *enforce.State
	Key   ssh.Signer

	feed *enforce.Feed
}

// NewTable lets the users log in, and grants them nothing.
func NewTable(users ...string) *Table {
	t := &Table{State: enforce.New("")}
	t.Key, _ = ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))) // the type is supported
	t.feed = t.State.Feed(configmap.Allows)
	keys := map[string]*access.Authorized{}
	for _, user := range users {
		line := string(ssh.MarshalAuthorizedKey(t.Key.PublicKey()))
		values := []configmap.Value{{Key: "user", Text: user}, {Key: "authorized_keys", Text: line}}
		keys[user], _ = access.ParseAuthorized(configmap.Document{Name: user, Values: values})
	}
	t.commit(func(table *access.Table, blame func(string) access.Touched) {
		for user, authorized := range keys {
			table.SetAuthorized(user, authorized, blame(user))
		}
	})()
	return t
}

// Allow replaces all grants with those of one allows text.
func (t *Table) Allow(text string) { t.Commit(text)() }

// Commit is like Allow, but leaves it to finish to close the connections that lost access.
func (t *Table) Commit(text string) (finish func()) {
	entries, _ := access.ParseAllows(configmap.Document{Name: "grants", Values: []configmap.Value{{Key: "allows", Text: text}}},
		access.AllowsOptions{})
	return t.commit(func(table *access.Table, blame func(string) access.Touched) {
		table.SetAllows("grants", entries, blame("grants"))
	})
}

func (t *Table) commit(edit func(*access.Table, func(string) access.Touched)) (finish func()) {
	update := t.feed.Begin(enforce.Progress{Listed: true, Epoch: t.feed.Listing()})
	update.Edit = edit
	return t.State.Commit(update)
}
