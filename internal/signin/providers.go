package signin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"

	"github.com/postern-dev/postern/internal/kube/report"
	"github.com/postern-dev/postern/internal/metrics"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/issuer"
	"github.com/postern-dev/postern/internal/printable"
)

// providers holds a provider for each valid issuer.
type providers struct {
	ownCluster func(ctx context.Context, path string) ([]byte, error)

	mu     sync.Mutex
	byName map[string]*provider
}

func (ps *providers) of(i *issuer.Issuer) *provider {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p := ps.byName[i.Name]
	if p == nil || p.issuer != i && p.issuer.Binding() != i.Binding() {
		p = newProvider(i, ps.ownCluster)
		ps.byName[i.Name] = p
	}
	return p
}

// keepOnly forgets the providers of issuers that are gone.
func (ps *providers) keepOnly(table *access.Table) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	maps.DeleteFunc(ps.byName, func(name string, _ *provider) bool { return table.Issuer(name) == nil })
}

// checkProviders starts the loads that are due, and publishes the state of each issuer. Every replica does this for itself.
func (s *Service) checkProviders(ctx context.Context) {
	table := s.conf.State.Table()
	s.providers.keepOnly(table)
	var all []report.Issuer
	failing := 0
	for _, i := range table.Issuers() {
		if i.Invalid {
			continue
		}
		p := s.providers.of(i)
		if p.due() {
			s.tasks.start("load", i.Name+i.Binding(), func() { s.loadProvider(ctx, p) })
		}
		_, secretErr := clientSecret(s.conf.ClientSecrets, i)
		status, state := report.Issuer{Name: i.Name}, p.state.Load()
		if err := cmp.Or(s.records.Err(), secretErr, state.err); err != nil {
			status.Error = fmt.Sprintf("%.400s", printable.String(err.Error()))
			status.Loading = secretErr == nil && state.at.IsZero()
			failing++
		}
		all = append(all, status)
	}
	metrics.Issuers.WithLabelValues("up").Set(float64(len(all) - failing))
	metrics.Issuers.WithLabelValues("down").Set(float64(failing))
	s.conf.Issuers.Set(all)
}

func (s *Service) loadProvider(ctx context.Context, p *provider) {
	before, after := p.state.Load(), p.reload(ctx)
	switch {
	case ctx.Err() != nil || before == after:
	case after.err == nil && before.err != nil:
		s.conf.Log.Info("the issuer's discovery document and keys are loaded", "issuer", p.issuer.Name)
	case after.err != nil && (before.err == nil || before.at.IsZero()):
		s.conf.Log.Error(errors.New(printable.String(after.err.Error())), "the issuer is not available", "issuer", p.issuer.Name)
	}
}

// tasks runs the background work of a Service. Each task runs once at a time, and each pool has a bounded number, so that a provider that
// hangs delays only its own work.
type tasks struct {
	sync.WaitGroup
	mu      sync.Mutex
	running map[string]map[string]bool // by pool
}

const tasksPerPool = 32

// start does nothing if the task is running or its pool is full. The caller tries again at its next round.
func (t *tasks) start(pool, name string, run func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.running[pool][name] || len(t.running[pool]) >= tasksPerPool {
		return
	}
	if t.running[pool] == nil {
		t.running[pool] = map[string]bool{}
	}
	t.running[pool][name] = true
	t.Go(func() {
		run()
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.running[pool], name)
		if len(t.running[pool]) == 0 {
			delete(t.running, pool)
		}
	})
}
