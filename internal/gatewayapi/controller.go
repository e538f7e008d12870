// Package gatewayapi serves the Gateway API: it follows the objects, has package routing
// translate them and HAProxy serve the result, and, while it leads, writes Services and statuses.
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

// DefaultControllerName is the one that a GatewayClass names.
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

	// After Run's context ends, HAProxy accepts for ShutdownDelay, and its connections
	// then have DrainTimeout.
	ShutdownDelay, DrainTimeout time.Duration
}

// A Controller is one replica. All serve alike.
type Controller struct {
	conf    Config
	sources *sources
	writer  *writer
	changed *reload.Loop
	dirty   atomic.Bool

	last     atomic.Pointer[translation]
	notReady atomic.Pointer[error]
	passed   atomic.Pointer[time.Time] // when the loop that serves last went round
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

// Lead tells whether this replica is the one to write.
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

// Healthy fails when changes no longer get to HAProxy, which a restart may cure.
func (c *Controller) Healthy() error {
	const stuckAfter = 2 * time.Minute
	if last := c.passed.Load(); last != nil && time.Since(*last) > stuckAfter {
		return fmt.Errorf("no change has been looked at since %s", last.Format(time.RFC3339))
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
		c.passed.Store(new(time.Now()))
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
		// Changes that never pause must not fill the pool, but they wait for a sweep only when it is overdue.
		idle := last != nil && next.Output == last.Output
		if since := time.Since(swept); last != nil && next.err == nil && (idle && since > time.Second/2 || since > 2*time.Second) {
			swept, next.err = time.Now(), proxy.Sweep()
		}
		if next.Output != nil && (last == nil || next.Output != last.Output || next.err != nil || !proxy.Running()) {
			if next.err = proxy.Apply(ctx, &next.Model); next.err != nil && ctx.Err() == nil && logLimit.Allow(next.err) {
				c.conf.Log.Error(next.err, "HAProxy does not serve the present routes")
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
			retry.Sleep(ctx, time.Second/4) // its death kicks this loop
		}
		c.notReady.Store(&notReady)
	})
}
