package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/sessions"
	"github.com/postern-dev/postern/internal/sessions/control"
)

// Gateways are the processes that a command asks about their sessions: by default, the replicas in the Cluster.
type Gateways struct {
	Cluster Cluster
	// Dir and Local choose the gateways on this machine instead: those that run on that folder, or all of them.
	Dir   string
	Local bool
}

func (g Gateways) onThisMachine() bool { return g.Dir != "" || g.Local }

// askThisMachine fails if none of the gateways on this machine answers. It returns the answers that it got in any case.
func (g Gateways) askThisMachine(ctx context.Context) ([]control.Listing, error) {
	here, err := control.Ask(ctx)
	where := "on this machine"
	if g.Dir != "" {
		where = "on the folder " + g.Dir
		here = slices.DeleteFunc(here, func(l control.Listing) bool { return !sameFolder(l.Dir, g.Dir) })
	}
	if len(here) == 0 {
		return nil, errors.Join(fmt.Errorf("no gateway run by this user answers %s", where), err)
	}
	return here, err
}

// Who lists what is open on the replicas.
type Who struct {
	Gateways
	// StateDir holds the sign-ins of the gateways on Dir.
	StateDir string
	// Users, if there are any, are the only ones to list.
	Users  []string
	Output Format
}

// Run prints the answers that it got, and fails if a replica did not answer.
func (o Who) Run(ctx context.Context, con Console) error {
	listings, err := o.ask(ctx)
	if len(listings) == 0 {
		return err
	}
	open := 0
	var replicas []string
	for i := range listings {
		listings[i].Open = slices.DeleteFunc(listings[i].Open, func(item sessions.Open) bool {
			return len(o.Users) > 0 && !slices.Contains(o.Users, item.User)
		})
		open += len(listings[i].Open)
		replicas = append(replicas, listings[i].Replica)
	}
	if open == 0 && len(o.Users) > 0 && !o.onThisMachine() {
		o.warnIfUnknown(ctx, con)
	}
	switch {
	case o.Output != "":
		return errors.Join(err, printData(con.Out, o.Output, o.withGroups(ctx, con, listings)))
	case open == 0: // on the replicas that answered, which may not be all
		say(con.Err, "nothing is open on %s", strings.Join(replicas, ", "))
	default:
		printOpen(con.Out, o.withGroups(ctx, con, listings))
	}
	return err
}

// A listing is a replica's answer, with the groups of each sign-in.
type listing struct {
	control.Listing
	Open []openItem `json:"open"`
}

type openItem struct {
	sessions.Open
	// UID is what disconnect takes.
	UID string `json:"uid"`
	// Groups is nil unless the key's sign-in was seen.
	Groups []string `json:"groups,omitzero"`
}

// withGroups joins what is open with the sign-ins, which it reads only if a key is signed in.
func (o Who) withGroups(ctx context.Context, con Console, answers []control.Listing) []listing {
	groupsByKey := sync.OnceValue(func() map[string][]string { return o.groupsByKey(ctx, con) })
	listings := make([]listing, len(answers))
	for i, answer := range answers {
		listings[i] = listing{answer, make([]openItem, len(answer.Open))}
		for j, open := range answer.Open {
			listings[i].Open[j] = openItem{Open: open, UID: control.UID{Instance: answer.Instance, ID: open.ID}.String()}
			if open.Issuer != "" {
				listings[i].Open[j].Groups = groupsByKey()[open.Key]
			}
		}
	}
	return listings
}

func (o Who) groupsByKey(ctx context.Context, con Console) map[string][]string {
	if o.Local && o.Dir == "" { // it names no source of sign-ins
		return nil
	}
	c, _, err := Source{Cluster: o.Cluster, Dir: o.Dir, StateDir: o.StateDir}.read(ctx, Console{Err: io.Discard}, nil)
	if err != nil {
		con.warn("the groups of sign-ins were not seen: %v", err)
		return nil
	}
	con.warnOf(unseenSignIns(c))
	groups := map[string][]string{}
	for _, s := range c.SignIns("", time.Now()) {
		groups[s.Key] = s.Groups
	}
	return groups
}

// warnIfUnknown says nothing without permission to list ConfigMaps, which who does not otherwise need.
func (o Who) warnIfUnknown(ctx context.Context, con Console) {
	c, where, err := Source{Cluster: o.Cluster}.read(ctx, Console{Err: io.Discard}, nil)
	if err != nil {
		return
	}
	for _, user := range o.Users {
		if unknown := c.Unknown(access.Subject{Name: user}, where); unknown != "" {
			con.warn("%s", unknown)
		}
	}
}

// ask returns the answers that it got, even if it also returns an error.
func (o Who) ask(ctx context.Context) ([]control.Listing, error) {
	if o.onThisMachine() {
		return o.askThisMachine(ctx)
	}
	here, _ := control.Ask(ctx) // a replica that does not answer here is asked in its pod
	gateway, err := o.Cluster.Connect()
	if err != nil {
		return nil, err
	}
	replicas, err := gateway.Replicas(ctx)
	if err == nil && len(replicas) == 0 {
		err = gateway.NoReplica()
	}
	var listings []control.Listing
	for _, r := range replicas {
		if i := slices.IndexFunc(here, func(l control.Listing) bool { return l.Instance == r.Instance }); i >= 0 {
			listings = append(listings, here[i])
		} else if listing, failure := gateway.Who(ctx, r); failure != nil {
			err = errors.Join(err, fmt.Errorf("cannot ask replica %s: %w", r.Pod, failure))
		} else {
			listings = append(listings, listing)
		}
	}
	return listings, err
}

func sameFolder(absolute, other string) bool {
	other, _ = filepath.Abs(other)
	a, errA := filepath.EvalSymlinks(absolute)
	b, errB := filepath.EvalSymlinks(other)
	return absolute != "" && (absolute == other || errA == nil && errB == nil && a == b)
}

func printOpen(out io.Writer, listings []listing) {
	rows := [][]string{{"USER", "TYPE", "SOURCE", "TARGET", "AGE", "SENT", "RECEIVED", "CONFIGMAP", "REPLICA"}}
	signedIn := func(o openItem) bool { return o.Issuer != "" }
	withSignIns := slices.ContainsFunc(listings, func(l listing) bool { return slices.ContainsFunc(l.Open, signedIn) })
	if withSignIns {
		rows[0] = append(rows[0], "ISSUER", "GROUPS")
	}
	rows[0] = append(rows[0], "ID")
	for _, listing := range listings {
		for _, o := range listing.Open {
			sent, received := "-", "-"
			if o.Type == sessions.Stream {
				sent, received = strconv.FormatInt(o.Sent, 10), strconv.FormatInt(o.Received, 10)
			}
			row := []string{
				cmp.Or(o.User, "(rule)"), string(o.Type), cmp.Or(o.Source, "-"), cmp.Or(o.Target, "-"),
				age(o.Since), sent, received, o.ConfigMap, listing.Replica,
			}
			if signedIn(o) && o.Groups == nil {
				row = append(row, o.Issuer, "?")
			} else if withSignIns {
				row = append(row, cmp.Or(o.Issuer, "-"), groupsCell(o.Groups))
			}
			rows = append(rows, append(row, o.UID))
		}
	}
	printTable(out, rows)
}
