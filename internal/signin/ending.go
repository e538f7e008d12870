package signin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/postern-dev/postern/internal/audit"
	"github.com/postern-dev/postern/internal/kube/records"
	"github.com/postern-dev/postern/internal/metrics"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/record"
	"github.com/postern-dev/postern/internal/printable"
	"github.com/postern-dev/postern/internal/retry"
)

const (
	// A record that is not valid is deleted after this long. A new one has no seal until its second write.
	invalidLifetime = time.Minute
	// A sign-in is not deleted while it is this young, because its replica may have seen an edit that the leader has not.
	settleTime = 5 * time.Second
)

// An Ended is a sign-in that has ended.
type Ended struct {
	User   string
	Reason string
}

// WhyEnded says why a key is no longer signed in, if this replica knows.
func (s *Service) WhyEnded(fingerprint string) (Ended, bool) {
	signedIn, err := s.Table().SignInOf(fingerprint, time.Now())
	if err == nil {
		return Ended{}, false
	}
	if signedIn.SignIn != nil {
		return Ended{signedIn.User, err.Error()}, true
	}
	cached, _ := s.ended.Get(fingerprint)
	ended, known := cached.(Ended)
	return ended, known
}

// LogOut ends the sign-in of a key, and returns once this replica enforces that.
func (s *Service) LogOut(ctx context.Context, fingerprint string) (user string, err error) {
	held := s.records.Get(s.nameOf(fingerprint))
	if held.SignIn() == nil {
		return "", access.ErrNotSignedIn
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err := s.end(ctx, held, "the user logged out", s.records.Delete); err != nil {
		return "", fmt.Errorf("the gateway cannot end the sign-in: %w", err)
	}
	s.waitUntil(ctx, func() bool {
		inForce, _ := s.Table().SignInOf(fingerprint, time.Now())
		return inForce.SignIn == nil || inForce.Since.After(held.SignIn().Since)
	})
	return held.SignIn().User, nil
}

// end deletes a record. Its end is audited when the watch delivers the deletion.
func (s *Service) end(ctx context.Context, held *records.Held, reason string, remove func(context.Context, *records.Held) error) error {
	s.ending.Add(held.UID, reason)
	err := remove(ctx, held)
	if err != nil {
		s.ending.Remove(held.UID)
	}
	return err
}

// recordChanged audits the end of a sign-in. Every replica does that, because only the watch shows a deletion by a command.
func (s *Service) recordChanged(was, now *records.Held) {
	if now != nil && errors.Is(now.Err, record.ErrBadSeal) && (was == nil || !errors.Is(was.Err, record.ErrBadSeal)) {
		s.conf.Log.Error(now.Err, "a record admits nobody", "record", printable.String(now.Name))
	}
	before, after := was.SignIn(), now.SignIn()
	if before != nil && (after == nil || after.User != before.User || after.Issuer != before.Issuer || after.Subject != before.Subject) {
		reason := s.reasonForEnd(was, now)
		s.ended.Add(before.Key, Ended{before.User, reason})
		s.audit.SignIn(audit.SignInEnded, signInEvent(before, was.Record.Groups, ""), reason)
	}
	if before != nil || after != nil {
		metrics.SignIns.Add(count(after) - count(before))
	}
}

func count(s *access.SignIn) float64 {
	if s == nil {
		return 0
	}
	return 1
}

func (s *Service) reasonForEnd(was, now *records.Held) string {
	cached, _ := s.ending.Get(was.UID)
	if reason, own := cached.(string); own && now == nil {
		return reason
	}
	if now != nil && errors.Is(now.Err, record.ErrBadSeal) {
		return now.Err.Error()
	}
	if err := s.records.Err(); err != nil {
		return err.Error()
	}
	if now.SignIn() != nil {
		return "the key signed in as somebody else"
	}
	if _, err := s.Table().Judge(was.SignIn(), time.Now()); err != nil {
		return err.Error()
	}
	return "it was revoked, logged out, or refused by the provider"
}

// maintainRecords starts the deletions and the refreshes that are due. Replicas enforce every deadline by themselves, so a late deletion
// admits nobody.
func (s *Service) maintainRecords(ctx context.Context) {
	// While an input is behind, an issuer may only seem to be gone, so nothing is deleted for what the table says. Refreshes continue.
	now, current, table := time.Now(), s.conf.State.Current(), s.Table()
	for _, held := range s.records.All() {
		signIn := held.SignIn()
		var signedIn access.SignedIn
		var err error
		if signIn != nil {
			signedIn, err = table.SignInOf(signIn.Key, now)
		}
		switch {
		case errors.Is(held.Err, record.ErrLaterVersion):
		case held.Err != nil && now.Sub(held.Created) > invalidLifetime:
			s.startDeletion(ctx, held, held.Err.Error())
		case held.Err != nil:
		case now.After(held.Record.Deadline):
			s.startDeletion(ctx, held, "the session ended at "+held.Record.Deadline.UTC().Format(time.RFC3339))
		case signIn == nil || signedIn.SignIn != signIn || errors.Is(err, access.ErrSuspended): // the table may not have it yet
		case err != nil && current && now.Sub(signIn.Since) > settleTime:
			s.startDeletion(ctx, held, err.Error())
		case err != nil:
		case s.refreshIsDue(table.Issuer(signIn.Issuer), held, now):
			s.tasks.start("refresh "+signIn.Issuer, held.Name, func() { s.refresh(ctx, held) })
		case !slices.Equal(signedIn.Groups, held.Record.Groups) && !held.Record.Refresh.Running:
			s.tasks.start("write", held.Name, func() { s.noteGroups(ctx, held) })
		}
	}
}

func (s *Service) startDeletion(ctx context.Context, held *records.Held, reason string) {
	s.tasks.start("write", held.Name, func() {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		s.pauseAfter(ctx, s.end(ctx, held, reason, s.records.DeleteUnchanged), "cannot delete a record that has ended")
	})
}

// pauseAfter logs the failure of a task, and delays its return, so that it is not started again at every round.
func (s *Service) pauseAfter(ctx context.Context, err error, message string) {
	if err == nil || errors.Is(err, errSuperseded) || errors.Is(err, context.Canceled) {
		return
	}
	s.failureLog.Do(func() { s.conf.Log.Error(errors.New(printable.String(err.Error())), message) })
	retry.Sleep(ctx, min(retryPeriod, s.conf.Refresh))
}
