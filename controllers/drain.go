package controllers

import "time"

// drain goes on accepting through the shutdown delay, as a load balancer takes time to notice that the gateway is not ready.
func (r *RuntimeController) drain(closeSSH func()) {
	r.leaving.Store(true)
	r.changed.Kick()
	r.server.Leave()
	r.tunnels.Leave()
	end := time.Now().Add(r.conf.DrainTimeout)
	if r.state.Synced() == nil {
		end = end.Add(r.conf.ShutdownDelay)
		awaitLull(r.open.LastStream, r.conf.ShutdownDelay, end.Add(-r.conf.DrainTimeout/2))
	}
	closeSSH()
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

// awaitLull returns once nothing has arrived for so long, or at the latest. Peers, the leader
// and kube-proxy each take their time to turn traffic away, and only its end shows that all have.
func awaitLull(lastArrival func() time.Time, lull time.Duration, latest time.Time) {
	for left := lull; left > 0; left = min(lull-time.Since(lastArrival()), time.Until(latest)) {
		time.Sleep(left)
	}
}
