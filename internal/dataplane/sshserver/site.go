package sshserver

import (
	"context"
	"sync"

	"github.com/postern-dev/postern/internal/dataplane/broker"
	"github.com/postern-dev/postern/internal/dataplane/peering"
	"github.com/postern-dev/postern/internal/dataplane/sshwire"
	"github.com/postern-dev/postern/internal/dataplane/stream"
)

// A site is the state of a login whose client is another site's gateway, and takes streams too.
type site struct {
	leaving    bool
	endStaying context.CancelFunc // nil until the client has announced itself
}

func (s *site) leave() {
	s.leaving = true
	if s.endStaying != nil {
		s.endStaying()
	}
}

func (l *login) mayBeSite() bool { return l.conf.Sites != nil && l.transport.PeerIsGateway() }

// keepSite lets the imports that name the login's user reach their targets over it.
func (l *login) keepSite(wg *sync.WaitGroup, admitted *broker.Login) {
	if !l.mayBeSite() || l.site.endStaying != nil {
		return
	}
	link := peering.Carrier{
		Open: func(ctx context.Context, held *sync.WaitGroup, request sshwire.Request, early *stream.Early) (stream.Conn, error) {
			return l.transport.Open(ctx, held, l.conn, request, early)
		},
		Alive: admitted.Context(), Delivered: func(bytes int) { _ = admitted.Buffered(-bytes) },
	}
	link.Staying, l.site.endStaying = context.WithCancel(link.Alive)
	if l.site.leaving {
		l.site.endStaying()
	}
	wg.Go(func() { l.conf.Sites.Keep(admitted.User(), link) })
}

func (l *login) sendOffers(asked sshwire.Offer) {
	if admitted := l.admitted.Load(); admitted != nil && l.mayBeSite() {
		l.conf.Sites.SendOffers(admitted, asked)
	} else {
		asked.Refuse(sshwire.ErrUnsupported)
	}
}
