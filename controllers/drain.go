package controllers

import (
	"net"
	"time"
)

// drain keeps accepting during the shutdown delay, because a load balancer takes time to notice that the gateway is not ready.
func (r *RuntimeController) drain(listeners []net.Listener) {
	r.leaving.Store(true)
	r.changed.Kick()
	r.server.Leave()
	r.tunnels.Leave()
	r.sites.Leave()
	end := time.Now().Add(r.conf.DrainTimeout)
	if r.state.Synced() == nil {
		end = end.Add(r.conf.ShutdownDelay)
		awaitIdle(r.open.LastStream, r.conf.ShutdownDelay, end.Add(-r.conf.DrainTimeout/2))
	}
	for _, listener := range listeners {
		_ = listener.Close()
	}
	r.broker.StopAccepting()
	r.tunnels.StopAccepting()
	count, idle := r.open.Streams()
	if count == 0 {
		r.conf.Logger.Info("stopping")
		return
	}
	r.conf.Logger.Info("draining", "streams", count, "timeout", time.Until(end).Round(time.Second).String())
	select {
	case <-idle:
	case <-time.After(time.Until(end)):
	}
}

// awaitIdle returns once no stream has arrived for the idle period, or at the deadline. Peers, the leader and kube-proxy each take
// time to move traffic away, and only the end of that traffic shows that all of them have.
func awaitIdle(lastArrival func() time.Time, idlePeriod time.Duration, deadline time.Time) {
	for left := idlePeriod; left > 0; left = min(idlePeriod-time.Since(lastArrival()), time.Until(deadline)) {
		time.Sleep(left)
	}
}
