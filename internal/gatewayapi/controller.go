// Package gatewayapi serves the Gateway API. It watches the objects, translates them with package routing, and applies the result to
// HAProxy. The leader also writes Services and statuses. It must not import the data plane.
package gatewayapi

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	gatewayclient "sigs.k8s.io/gateway-api/pkg/client/clientset/versioned/typed/apis/v1"

	"github.com/postern-dev/postern/internal/gatewayapi/haproxy"
	"github.com/postern-dev/postern/internal/gatewayapi/routing"
	"github.com/postern-dev/postern/internal/metrics"
	"github.com/postern-dev/postern/internal/retry"
	"github.com/postern-dev/postern/reload"
)

// DefaultControllerName is the default controllerName of the GatewayClasses that postern serves.
const DefaultControllerName = "postern.dev/gateway"

// Config configures a Controller.
type Config struct {
	Clientset      kubernetes.Interface
	Gateways       gatewayclient.GatewayV1Interface
	ControllerName gatewayv1.GatewayController
	// Own is the Service that selects this program's pods.
	Own    types.NamespacedName
	RunDir string
	Log    logr.Logger

	// After Run's context ends, HAProxy keeps accepting for ShutdownDelay. Open connections then have DrainTimeout to finish.
	ShutdownDelay, DrainTimeout time.Duration
}

// A Controller is one replica. All replicas serve the same routes.
type Controller struct {
	conf    Config
	sources *sources
	writer  *writer
	changed *reload.Loop
	dirty   atomic.Bool

	last     atomic.Pointer[translation]
	notReady atomic.Pointer[error]
	lastPass atomic.Pointer[time.Time] // when the serve loop last ran
	leading  atomic.Bool
	draining atomic.Bool
}

// A translation's err says why HAProxy does not serve it.
type translation struct {
	*routing.Output
	err error
}

// New returns a Controller that does not lead.
func New(conf Config) *Controller {
	c := &Controller{conf: conf, changed: reload.NewLoop()}
	c.sources, c.writer = newSources(c), newWriter(c)
	c.notReady.Store(new(errors.New("starting")))
	return c
}

// Lead sets whether this replica is the leader, which writes Services and statuses.
func (c *Controller) Lead(leading bool) {
	c.leading.Store(leading)
	c.writer.loop.Kick()
}

// Ready returns nil while HAProxy serves, and else the reason.
func (c *Controller) Ready() error {
	if c.draining.Load() {
		return errors.New("draining")
	}
	return *c.notReady.Load()
}

// Healthy fails if changes no longer reach HAProxy, which a restart may fix.
func (c *Controller) Healthy() error {
	const stuckAfter = 2 * time.Minute
	if last := c.lastPass.Load(); last != nil && time.Since(*last) > stuckAfter {
		return fmt.Errorf("no change has been processed since %s", last.Format(time.RFC3339))
	}
	return nil
}

func (c *Controller) outdate() {
	c.dirty.Store(true)
	c.changed.Kick()
}

// Run serves until ctx ends, and then drains.
func (c *Controller) Run(ctx context.Context) error {
	proxy, err := haproxy.New(ctx, haproxy.Config{
		Dir: c.conf.RunDir, Log: c.conf.Log, Died: c.changed.Kick, Loaded: func(how string) { metrics.HAProxyLoads.WithLabelValues(how).Inc() },
	})
	if err != nil {
		return err
	}
	defer proxy.Stop(c.conf.DrainTimeout)
	var wg sync.WaitGroup
	defer wg.Wait()
	// Routes are followed for as long as connections are accepted.
	serving, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	c.sources.start(serving, &wg)
	wg.Go(func() { c.writer.run(serving, &wg) })
	wg.Go(func() { c.serve(serving, proxy, &wg) })

	<-ctx.Done()
	c.draining.Store(true)
	if *c.notReady.Load() == nil {
		time.Sleep(c.conf.ShutdownDelay)
	}
	return nil
}

func (c *Controller) serve(ctx context.Context, proxy *haproxy.Proxy, wg *sync.WaitGroup) {
	var logLimit retry.LogLimiter
	var swept time.Time
	c.changed.RunEvery(ctx, time.Second, func() {
		c.lastPass.Store(new(time.Now()))
		last := c.last.Load()
		next := translation{}
		if last != nil {
			next = *last
		}
		var unsynced error
		if c.dirty.Swap(false) || last == nil {
			if out, err := c.sources.translate(ctx, wg, next.Output); err == nil {
				next.Output = out
			} else {
				unsynced = err
			}
		}
		// A sweep normally runs while there is no change to apply. An overdue sweep runs first, so that continuous changes cannot
		// fill the pool.
		idle := last != nil && next.Output == last.Output
		if since := time.Since(swept); last != nil && next.err == nil && (idle && since > time.Second/2 || since > 2*time.Second) {
			swept, next.err = time.Now(), proxy.Sweep()
		}
		if next.Output != nil && (last == nil || next.Output != last.Output || next.err != nil || !proxy.Running()) {
			if next.err = proxy.Apply(ctx, &next.Model); next.err != nil && ctx.Err() == nil && logLimit.Allow(next.err) {
				c.conf.Log.Error(next.err, "HAProxy does not serve the current routes")
			}
			c.last.Store(&next)
			c.writer.loop.Kick()
		}

		var notReady error
		switch {
		case next.Output == nil:
			notReady = unsynced
		case !proxy.Running():
			notReady = errors.Join(errors.New("HAProxy is not running"), next.err)
			retry.Sleep(ctx, time.Second/4) // each exit of HAProxy kicks this loop, so limit the rate of restarts
		}
		c.notReady.Store(&notReady)
	})
}
