package approval

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/postern-dev/postern/internal/metrics"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/record"
	"github.com/postern-dev/postern/internal/printable"
	"github.com/postern-dev/postern/internal/retry"
	"github.com/postern-dev/postern/reload"
)

// An announcement tells the approvers of a request.
type announcement struct {
	View
	configMap string // of the first entry that offers the target
	announced bool   // as its record says
}

// A delivery is the progress of one announcement on one channel.
type delivery struct {
	done     bool
	failures int
	retryAt  time.Time
}

// keepAnnouncing has the leader send each open request once, and retry with growing pauses for as long as it stays open.
func (s *Service) keepAnnouncing(ctx context.Context, loop *reload.Loop, failure string, send func(context.Context, announcement) error) {
	const longestPause = time.Minute
	var deliveries map[string]delivery // by ID
	var logLimit retry.LogLimiter
	loop.RunEvery(ctx, time.Second, func() {
		before := deliveries
		deliveries = map[string]delivery{}
		for _, r := range s.table().ApprovalRequests() {
			d := before[r.ID]
			if a, due := s.announcementFor(r.ID, d); due && ctx.Err() == nil {
				err := send(ctx, a)
				d = delivery{done: err == nil, failures: d.failures + 1, retryAt: time.Now().Add(min(time.Second<<min(d.failures, 6), longestPause))}
				if err != nil && ctx.Err() == nil && logLimit.Allow(err) {
					s.conf.Log.Error(errors.New(printable.String(err.Error())), failure, "request", r.ID)
				}
			}
			deliveries[r.ID] = d
		}
	})
}

// announcementFor reads the request again, because sending the ones before it may have taken long.
func (s *Service) announcementFor(id string, d delivery) (a announcement, due bool) {
	if d.done || time.Now().Before(d.retryAt) || !s.conf.Leads() {
		return a, false
	}
	held := s.records.Get(s.nameOf(id))
	if held.Request() == nil {
		return a, false
	}
	standing, closed := s.table().StandingOf(held.Request(), time.Now())
	if closed != nil {
		return a, false
	}
	return announcement{newView(held.Request(), standing, nil), standing.Offers[0].ConfigMap, held.Record.Announced}, true
}

// keepRecordingEvents needs no mark in the record, because an Event's name follows from its text.
func (s *Service) keepRecordingEvents(ctx context.Context) {
	s.keepAnnouncing(ctx, s.eventLoop, "cannot record the Event of a request", func(ctx context.Context, a announcement) error {
		ctx, cancel := context.WithTimeout(ctx, storeTimeout)
		defer cancel()
		return s.conf.RecordEvent(ctx, a.configMap, a.summary())
	})
}

// keepPosting marks a request after it is posted, so that a new leader does not post it again. If that fails, it may.
func (s *Service) keepPosting(ctx context.Context) {
	hook := newWebhook(s.conf.WebhookFile)
	s.keepAnnouncing(ctx, s.webhookLoop, "cannot post a request to the approval webhook", func(ctx context.Context, a announcement) error {
		if a.announced {
			return nil
		}
		if err := hook.post(ctx, a.summary()+"\n"+s.nextStep(a), a.View); err != nil {
			metrics.Announcements.WithLabelValues("failed").Inc()
			return err
		}
		metrics.Announcements.WithLabelValues("ok").Inc()
		marking, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeTimeout)
		defer cancel()
		_, _ = s.records.Edit(marking, s.nameOf(a.ID), func(current *record.Record) (record.Record, error) {
			if current == nil {
				return record.Record{}, errUnchanged
			}
			current.Announced = true
			return *current, nil
		})
		return nil
	})
}

// summary is one line, which is the same in every state of the request. The user's own words come last, and in quotes.
func (a announcement) summary() string {
	return fmt.Sprintf("Request %s: %s asks for %s for %s. Reason: %q", a.ID, a.User, printable.String(a.Target),
		access.FormatPeriod(a.Period()), a.Reason)
}

func (s *Service) nextStep(a announcement) string {
	login := "ssh " + s.destination("USER")
	if a.State == access.Approved {
		return fmt.Sprintf("It is in force until %s.", a.Until.Format(time.RFC3339))
	}
	return fmt.Sprintf("It needs %s. To answer, run: %s approve %s (or reject %[3]s)", a.Needs, login, a.ID)
}
