package changes

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/postern-dev/postern/internal/audit/format"
	"github.com/postern-dev/postern/internal/policy/access"
)

// signIns are those that the log has stated. Unlike other items they cannot be computed again from a table alone, because one that is not
// refreshed lapses while its record stays the same.
type signIns struct {
	stated map[string]statedSignIn // by record
	// nextLapse is no later than the earliest deadline. It is zero if there is none.
	nextLapse time.Time
}

type statedSignIn struct {
	item     format.Item
	deadline time.Time
}

// restate judges a record at a time, and returns its items before and after.
func (s *signIns) restate(record string, table *access.Table, at time.Time) (was, now []format.Item) {
	if stated, exists := s.stated[record]; exists {
		was = []format.Item{stated.item}
	}
	delete(s.stated, record)
	signIn := table.SignInIn(record)
	if signIn == nil {
		return was, nil
	}
	signedIn, err := table.SignInOf(signIn.Key, at)
	if err != nil || signedIn.SignIn != signIn {
		return was, nil
	}
	item := format.Item{
		Kind: format.SignIn, Record: record, User: signIn.User, Key: signIn.Key, Groups: signedIn.Groups, Issuer: signIn.Issuer,
		NotBefore: signIn.Since.UTC(), Expires: signedIn.Until.UTC(),
	}
	s.stated[record] = statedSignIn{item, signedIn.Deadline}
	s.expect(signedIn.Deadline)
	return was, []format.Item{item}
}

func (s *signIns) expect(deadline time.Time) {
	if s.nextLapse.IsZero() || deadline.Before(s.nextLapse) {
		s.nextLapse = deadline
	}
}

// takeLapsed removes those whose deadline has come, and returns them in that order.
func (s *signIns) takeLapsed(now time.Time) (lapsed []statedSignIn) {
	if s.nextLapse.IsZero() || now.Before(s.nextLapse) {
		return nil
	}
	s.nextLapse = time.Time{}
	for record, stated := range s.stated {
		if now.Before(stated.deadline) {
			s.expect(stated.deadline)
		} else {
			lapsed = append(lapsed, stated)
			delete(s.stated, record)
		}
	}
	slices.SortFunc(lapsed, func(a, b statedSignIn) int {
		return cmp.Or(a.deadline.Compare(b.deadline), cmp.Compare(a.item.Record, b.item.Record))
	})
	return lapsed
}

func (s *signIns) all() iter.Seq[format.Item] {
	return itemsOf(func(add func(format.Item)) {
		for _, record := range slices.Sorted(maps.Keys(s.stated)) {
			add(s.stated[record].item)
		}
	})
}

func (r *Recorder) restateSignIns(out *lines, records []string) {
	for _, record := range records {
		was, now := r.signIns.restate(record, r.table, r.at)
		out.replace(slices.Values(was), slices.Values(now))
	}
}

// writeLapses writes a change for each sign-in that has ended by itself until a time.
func (r *Recorder) writeLapses(ctx context.Context, until time.Time) error {
	for _, lapsed := range r.signIns.takeLapsed(until) {
		reason := "the session ended"
		if lapsed.deadline.Before(lapsed.item.Expires) {
			reason = "the provider has not confirmed the sign-in, so it lapsed"
		}
		line := format.Line{Event: format.Change, At: r.moveTo(lapsed.deadline), Record: lapsed.item.Record, Reason: reason}
		line.Lost = []format.Item{lapsed.item}
		if err := r.log.WritePaced(ctx, line); err != nil {
			return err
		}
	}
	return nil
}

// signInHeader names the user as the author of a new sign-in. A refresh and an end have none.
func signInHeader(record string, was, now *access.SignIn) format.Line {
	header := format.Line{Record: record, Deleted: now == nil}
	if now != nil && (was == nil || !was.Since.Equal(now.Since)) {
		header.Author, header.AuthorFrom = now.User, format.Gateway
	}
	return header
}
