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

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/sessions"
	"github.com/postern-dev/postern/internal/sessions/control"
)

// Who lists what is open on the replicas.
type Who struct {
	Cluster Cluster
	// Dir and Local query the gateways on this machine instead: those that run on that folder, or all of them.
	Dir   string
	Local bool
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
	if open == 0 && len(o.Users) > 0 && o.Dir == "" && !o.Local {
		o.warnIfUnknown(ctx, con)
	}
	switch {
	case o.Output != "":
		return errors.Join(err, printData(con.Out, o.Output, listings))
	case open == 0: // on the replicas that answered, which may not be all
		say(con.Err, "nothing is open on %s", strings.Join(replicas, ", "))
	default:
		printOpen(con.Out, listings)
	}
	return err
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
	here, localErr := control.Ask(ctx)
	if o.Dir != "" || o.Local {
		where := "on this machine"
		if o.Dir != "" {
			where = "on the folder " + o.Dir
			here = slices.DeleteFunc(here, func(l control.Listing) bool { return !sameFolder(l.Dir, o.Dir) })
		}
		if len(here) == 0 {
			return nil, errors.Join(fmt.Errorf("no gateway run by this user answers %s", where), localErr)
		}
		return here, localErr
	}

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

func printOpen(out io.Writer, listings []control.Listing) {
	rows := [][]string{{"USER", "TYPE", "SOURCE", "TARGET", "AGE", "SENT", "RECEIVED", "CONFIGMAP", "REPLICA"}}
	for _, listing := range listings {
		for _, o := range listing.Open {
			sent, received := "-", "-"
			if o.Type == sessions.Stream {
				sent, received = strconv.FormatInt(o.Sent, 10), strconv.FormatInt(o.Received, 10)
			}
			rows = append(rows, []string{
				cmp.Or(o.User, "(rule)"), string(o.Type), cmp.Or(o.Source, "-"), cmp.Or(o.Target, "-"),
				age(o.Since), sent, received, o.ConfigMap, listing.Replica,
			})
		}
	}
	printTable(out, rows)
}
