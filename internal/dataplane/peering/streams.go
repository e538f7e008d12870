package peering

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/postern-dev/postern/internal/dataplane/sshwire"
	"github.com/postern-dev/postern/internal/dataplane/stream"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/printable"
)

// For this long after a site's last link is lost, new streams wait for the next one. Later they fail at once.
const reconnectWait = 5 * time.Second

// Dial has a site connect to a target, and also returns the link that carries the stream. held is as for sshwire.Transport.Open.
// If a link fails or drains during the open, another is tried, unless early bytes may have arrived.
func (h *Hub) Dial(ctx context.Context, held *sync.WaitGroup, name string, target address.Address, early *stream.Early,
) (stream.Conn, Carrier, error) {
	var failed []*carrier
	for {
		c, err := h.awaitCarrier(ctx, name, failed)
		if err != nil {
			return nil, Carrier{}, err
		}
		conn, err := c.Open(ctx, held, sshwire.DialRequest(target), early)
		refusal, refused := errors.AsType[*stream.Refusal](err)
		if refused {
			reason := strings.TrimPrefix(refusal.Reason, target.String()+": ")
			err = fmt.Errorf("%s refused to dial %s: %.300s", name, target, printable.String(reason))
		}
		if err == nil || ctx.Err() != nil || early.Spent() || refused && c.Staying.Err() == nil {
			return conn, c.Carrier, err
		}
		failed = append(failed, c)
	}
}

func (h *Hub) awaitCarrier(ctx context.Context, name string, failed []*carrier) (*carrier, error) {
	for began := time.Now(); ; {
		changed := h.changed.Next()
		c, since, err := h.pick(name, failed)
		if c != nil {
			return c, nil
		}
		if since.IsZero() {
			since = began
		}
		left := reconnectWait - time.Since(since)
		if left <= 0 {
			return nil, err
		}
		await(ctx, changed, left)
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
	}
}

// pick prefers the newest link that stays, because an older one may have died unnoticed. Without one, it says since when there has been
// none, if that is known.
func (h *Hub) pick(name string, failed []*carrier) (best *carrier, downSince time.Time, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	s := h.sites[name]
	if s == nil {
		return nil, h.started, new(site).downError(name)
	}
	for _, c := range s.carriers {
		if c.Alive.Err() == nil && !slices.Contains(failed, c) && (best == nil || c.Staying.Err() == nil || best.Staying.Err() != nil) {
			best = c
		}
	}
	if best != nil {
		return best, downSince, nil
	}
	if len(s.carriers) == 0 {
		downSince = s.lostAt
	}
	return nil, downSince, s.downError(name)
}

func (s *site) downError(name string) error {
	for _, path := range s.paths {
		if err := path.State().Err; err != nil {
			return err
		}
	}
	if s.paths != nil {
		return fmt.Errorf("the link is up, but the user %s is not admitted here (is it locked, or its key revoked?)", name)
	}
	return fmt.Errorf("%s is not linked to this replica", name)
}
