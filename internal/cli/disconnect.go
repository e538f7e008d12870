package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/postern-dev/postern/internal/cli/cluster"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/sessions"
	"github.com/postern-dev/postern/internal/sessions/control"
)

// Disconnect closes one login, listener or stream, and revokes nothing.
type Disconnect struct {
	Gateways
	// Author defaults to the caller's name in the cluster or on this machine.
	Author, Reason string
	DryRun         bool
	Output         Format
}

// A holder is the gateway that has a session.
type holder struct {
	control.Listing
	disconnect func(context.Context, control.Disconnection) error
	// installation is nil for a gateway that was not found through a cluster.
	installation *cluster.Installation
}

type disconnected struct {
	openItem
	Replica string `json:"replica"`
	// Disconnected is false after a dry run.
	Disconnected bool `json:"disconnected"`
}

// Run returns once the gateway has cut the session with that ID.
func (o Disconnect) Run(ctx context.Context, con Console, id string) error {
	uid, err := control.ParseUID(id)
	if err != nil {
		return err
	}
	at, err := o.findHolder(ctx, uid)
	if err != nil {
		return err
	}
	open, found := at.Find(uid.ID)
	if !found {
		return fmt.Errorf("%s is not open on replica %s (see postern who)", uid, at.Replica)
	}
	outcome := "would disconnect"
	if !o.DryRun {
		outcome = "disconnected"
		request := control.Disconnection{ID: uid.ID, Author: o.author(ctx, con, at), Reason: o.Reason}
		if err := at.disconnect(ctx, request); err != nil {
			return fmt.Errorf("cannot disconnect %s at replica %s: %w", uid, at.Replica, err)
		}
	}
	if o.Output != "" {
		return printData(con.Out, o.Output, disconnected{openItem{Open: open, UID: uid.String()}, at.Replica, !o.DryRun})
	}
	say(con.Out, "%s %s, at replica %s", outcome, describeOpen(open), at.Replica)
	return nil
}

// author returns the name for the audit log. A cut must not fail for lack of one.
func (o Disconnect) author(ctx context.Context, con Console, at holder) string {
	claim := configmap.Claim{Author: o.Author}
	if o.Author == "" && at.installation != nil {
		claim = Writing{}.claim(ctx, con, at.installation)
	} else if o.Author == "" {
		claim = Writing{}.localClaim()
	}
	return cmp.Or(claim.Author, "(unknown)")
}

func describeOpen(o sessions.Open) string {
	whose := cmp.Or(o.User, "the rule in "+o.ConfigMap)
	switch {
	case o.Type == sessions.Login:
		return fmt.Sprintf("the login of %s from %s, with its listeners and streams", whose, o.Source)
	case o.Type == sessions.Listener:
		return fmt.Sprintf("the listener of %s on %s", whose, o.Target)
	case o.Action == string(access.Listen):
		return fmt.Sprintf("the stream of %s through the listener on %s", whose, o.Target)
	}
	return fmt.Sprintf("the stream of %s to %s", whose, o.Target)
}

// findHolder asks only the gateway that an ID names, so that another replica which does not answer is no obstacle.
func (o Disconnect) findHolder(ctx context.Context, uid control.UID) (holder, error) {
	if o.onThisMachine() {
		here, err := o.askThisMachine(ctx)
		if at, found := holderAmong(here, uid); found {
			return at, nil
		}
		return holder{}, errors.Join(fmt.Errorf("the gateway that had %s is not among those that answer (see postern who)", uid), err)
	}
	gateway, err := o.Cluster.Connect()
	if err != nil {
		return holder{}, err
	}
	replicas, err := gateway.Replicas(ctx)
	if err != nil {
		return holder{}, err
	}
	i := slices.IndexFunc(replicas, func(r cluster.Replica) bool { return r.Instance == uid.Instance })
	if i < 0 {
		return holder{}, fmt.Errorf("no replica in %s is known to have %s: it may have restarted (see postern who)", gateway.Where(), uid)
	}
	here, _ := control.Ask(ctx) // a replica that does not answer here is asked in its pod
	at, found := holderAmong(here, uid)
	at.installation = gateway
	if found {
		return at, nil
	}
	if at.Listing, err = gateway.Who(ctx, replicas[i]); err != nil {
		return holder{}, fmt.Errorf("cannot ask replica %s: %w", replicas[i].Pod, err)
	}
	at.disconnect = func(ctx context.Context, request control.Disconnection) error {
		return gateway.Disconnect(ctx, replicas[i], request)
	}
	return at, nil
}

func holderAmong(here []control.Listing, uid control.UID) (at holder, found bool) {
	i := slices.IndexFunc(here, func(l control.Listing) bool { return l.Instance == uid.Instance })
	if i < 0 {
		return holder{}, false
	}
	disconnect := func(ctx context.Context, request control.Disconnection) error {
		return control.Disconnect(ctx, uid.Instance, request)
	}
	return holder{Listing: here[i], disconnect: disconnect}, true
}
