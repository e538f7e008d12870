package signin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/oauth2"

	"github.com/postern-dev/postern/internal/audit"
	"github.com/postern-dev/postern/internal/kube/records"
	"github.com/postern-dev/postern/internal/metrics"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/issuer"
	"github.com/postern-dev/postern/internal/policy/record"
	"github.com/postern-dev/postern/internal/retry"
)

const (
	// refreshTimeout bounds all requests to the provider for one refresh.
	refreshTimeout = 15 * time.Second
	// After this long, a refresh that has stored no result counts as abandoned, and another leader may begin one.
	abandonedAfter = 2 * refreshTimeout
)

// errSuperseded stops a write to a record that has been replaced, deleted or refreshed by somebody else.
var errSuperseded = errors.New("the record has changed")

// refreshIsDue gives each record its own offset in the period, so that refreshes are spread evenly however the sign-ins arrived.
func (s *Service) refreshIsDue(i *issuer.Issuer, held *records.Held, now time.Time) bool {
	last := held.Record.Refresh
	if !i.Refresh || last.Attempted.IsZero() || last.Running && now.Sub(last.Attempted) < abandonedAfter {
		return false
	}
	offset := time.Duration(float64(s.conf.Refresh) * float64(crc32.ChecksumIEEE([]byte(held.Name))) / (1 << 32))
	return now.Add(offset).Truncate(s.conf.Refresh).After(last.Attempted.Add(offset))
}

// refresh asks the provider whether a sign-in still holds. Many providers replace the refresh token each time, and end the sign-in if they
// see an old one again. So the record is marked first, which keeps a new leader from refreshing it at the same time.
func (s *Service) refresh(ctx context.Context, held *records.Held) {
	const message = "cannot refresh a sign-in; it lasts until --sign-in-grace has passed"
	i := s.Table().Issuer(held.SignIn().Issuer)
	if i == nil || i.Invalid || i.Binding() != held.SignIn().Binding {
		return
	}
	c, err := s.clientOf(ctx, i)
	if err != nil {
		metrics.Refreshes.WithLabelValues("failed").Inc()
		s.pauseAfter(ctx, err, message)
		return
	}

	// From here on a shutdown must not interrupt it.
	lasting, cancel := context.WithTimeout(context.WithoutCancel(ctx), abandonedAfter)
	defer cancel()
	began := time.Now().UTC()
	var claimed record.Record
	_, err = s.records.Edit(lasting, held.Name, func(current *record.Record) (record.Record, error) {
		if !sameSignIn(current, held.Record) || !current.Refresh.Attempted.Equal(held.Record.Refresh.Attempted) {
			return record.Record{}, errSuperseded
		}
		claimed = *current
		claimed.Refresh.Attempted, claimed.Refresh.Running = began, true
		return claimed, nil
	})
	if err == nil {
		err = s.finishRefresh(lasting, c, held, claimed)
	}
	s.pauseAfter(ctx, err, message)
}

func sameSignIn(a, b *record.Record) bool {
	return a != nil && a.SignIn != nil && a.SignIn.Since.Equal(b.SignIn.Since)
}

// finishRefresh asks the provider, and stores the result or ends the sign-in.
func (s *Service) finishRefresh(ctx context.Context, c *client, held *records.Held, claimed record.Record) error {
	next, askErr := s.ask(ctx, c, held.Name, claimed)
	next.Refresh.Running = false
	signedIn, verdict := s.Table().Judge(next.SignIn, time.Now())
	switch {
	case errors.Is(askErr, errRefused) || errors.Is(askErr, errOtherSubject) || errors.Is(askErr, errUnusableClaims):
		verdict = askErr
	case errors.Is(verdict, access.ErrSuspended):
		verdict = nil
	default:
		next.Groups = signedIn.Groups
	}
	if verdict != nil {
		metrics.Refreshes.WithLabelValues("refused").Inc()
		return s.persist(ctx, func() error { return s.endClaimed(ctx, held.Name, claimed, verdict.Error()) })
	}
	if askErr == nil {
		metrics.Refreshes.WithLabelValues("ok").Inc()
	} else {
		metrics.Refreshes.WithLabelValues("failed").Inc()
	}
	err := s.persist(ctx, func() error { return s.replace(ctx, held.Name, claimed, next, "the provider changed the claims") })
	return cmp.Or(err, askErr)
}

// ask returns the record with what the provider has answered. A new refresh token is kept even if a later step fails.
func (s *Service) ask(ctx context.Context, c *client, name string, r record.Record) (record.Record, error) {
	ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
	defer cancel()
	sent, err := s.records.Key().Decrypt(name, r.Refresh.Token)
	if err != nil {
		return r, err
	}
	token, err := c.oauth.TokenSource(c.context(ctx), &oauth2.Token{RefreshToken: sent}).Token()
	if err != nil {
		return r, c.explain(err, sent)
	}
	r.Refresh.Token = s.records.Key().Encrypt(name, cmp.Or(token.RefreshToken, sent))
	id, err := c.idToken(ctx, token)
	if err != nil {
		return r, err
	}
	signed, info := storedClaims(r)
	freshInfo, infoErr := c.userinfo(ctx, token, r.SignIn.Subject)
	if infoErr == nil {
		info, r.Refresh.FromUserinfo = freshInfo, slices.Sorted(maps.Keys(freshInfo))
		maps.DeleteFunc(signed, func(name string, _ json.RawMessage) bool { return info[name] != nil })
	}
	if id != nil {
		clear(signed)
		if id.Subject != r.SignIn.Subject || id.Claims(&signed) != nil {
			return r, errOtherSubject
		}
	}
	claims, err := combineClaims(signed, info)
	if err != nil {
		return r, fmt.Errorf("%w: %w", errUnusableClaims, err)
	}
	// What a new ID token takes away applies even if userinfo has failed, but the sign-in is then not prolonged.
	r.SignIn = new(*r.SignIn)
	r.SignIn.Claims = claims
	if infoErr == nil {
		r.SignIn.Lapses = r.Refresh.Attempted.Add(s.conf.Grace)
	}
	return r, infoErr
}

var errUnusableClaims = errors.New("the new claims cannot be stored")

// storedClaims splits a sign-in's claims by their source. Each part stands in for a source that a refresh does not hear from.
func storedClaims(r record.Record) (signed, info issuer.Claims) {
	signed, info = issuer.Claims{}, issuer.Claims{}
	_ = json.Unmarshal(r.SignIn.Claims, &signed) // the record's seal shows that the gateway wrote them
	for _, name := range r.Refresh.FromUserinfo {
		if signed[name] != nil {
			info[name] = signed[name]
			delete(signed, name)
		}
	}
	return signed, info
}

// persist repeats a write until it works, because the provider's answer cannot be had again.
func (s *Service) persist(ctx context.Context, write func() error) error {
	for backoff := (retry.Backoff{}); ; {
		if err := write(); err == nil || errors.Is(err, errSuperseded) || !backoff.Wait(ctx) {
			return err
		}
	}
}

// endClaimed deletes the record of a refresh, unless its key has signed in again meanwhile.
func (s *Service) endClaimed(ctx context.Context, name string, claimed record.Record, reason string) error {
	held, err := s.records.Read(ctx, name)
	if err != nil || held == nil || !sameSignIn(held.Record, &claimed) {
		return err
	}
	return s.end(ctx, held, reason, s.records.Delete)
}

// replace stores the next state of a sign-in, and audits a change of its groups.
func (s *Service) replace(ctx context.Context, name string, was, next record.Record, cause string) error {
	_, err := s.records.Edit(ctx, name, func(current *record.Record) (record.Record, error) {
		if !sameSignIn(current, &was) || !current.Refresh.Attempted.Equal(was.Refresh.Attempted) || !slices.Equal(current.Groups, was.Groups) {
			return next, errSuperseded
		}
		if next.Refresh.Token == nil { // a Held lacks it
			next.Refresh.Token = current.Refresh.Token
		}
		return next, nil
	})
	if err == nil && !slices.Equal(was.Groups, next.Groups) {
		s.audit.SignIn(audit.GroupsChanged, signInEvent(next.SignIn, next.Groups, ""), cause+"; the groups were: "+strings.Join(was.Groups, " "))
	}
	return err
}

// noteGroups audits a change of groups that an edit of the issuer has made. It is in force already.
func (s *Service) noteGroups(ctx context.Context, held *records.Held) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	signedIn, err := s.Table().Judge(held.SignIn(), time.Now())
	if err != nil {
		return
	}
	next := *held.Record
	next.Groups = signedIn.Groups
	s.pauseAfter(ctx, s.replace(ctx, held.Name, *held.Record, next, "the issuer was edited"), "cannot store a change of groups")
}
