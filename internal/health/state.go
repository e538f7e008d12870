package health

import (
	"net/http"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/postern-dev/postern/internal/enforce"
	"github.com/postern-dev/postern/internal/kube/replica"
	"github.com/postern-dev/postern/internal/kube/report"
	"github.com/postern-dev/postern/internal/latest"
	"github.com/postern-dev/postern/internal/metrics"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/service"
)

// Gateway is what the probes and the gauges of postern run are read from.
type Gateway struct {
	Build string
	State *enforce.State
	// Ready returns nil, or why the gateway is not ready.
	Ready          func() error
	Serving        *latest.Value[report.Serving]
	ImportFailures *latest.Value[[]configmap.Problem]
	Team           *latest.Value[replica.Team]
}

// Handler serves /healthz, /readyz and /metrics.
func (g Gateway) Handler() *http.ServeMux {
	gauges := prometheus.NewRegistry()
	gauges.MustRegister(g)
	return Probes(g.State.Healthy, g.Ready, prometheus.Gatherers{metrics.Registry, gauges})
}

// Describe implements prometheus.Collector.
func (Gateway) Describe(chan<- *prometheus.Desc) {}

// Collect reads the gauges at each scrape, so that they cannot go stale.
func (g Gateway) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	is := map[bool]float64{true: 1}
	for _, feed := range g.State.Status() {
		kind := string(feed.Kind)
		gauge(metrics.WatchUp, is[feed.Synced && feed.Trouble == nil], kind)
		gauge(metrics.ContactAge, time.Since(feed.LastContact).Seconds(), kind)
		if feed.Input {
			forbidden := func(u service.Unreadable) bool { return u.Resource+"/"+u.Namespace == kind }
			gauge(metrics.Unreadable, is[slices.ContainsFunc(g.State.Table().Unreadable(), forbidden)], kind)
		} else {
			gauge(metrics.InvalidConfigMaps, countConfigMaps(feed.Problems), kind)
		}
	}
	gauge(metrics.FailingConfigMaps, countConfigMaps(g.Serving.Get().Failures), string(configmap.Rules))
	gauge(metrics.FailingConfigMaps, countConfigMaps(g.ImportFailures.Get()), string(configmap.Service))
	gauge(metrics.Leader, is[!g.Team.Get().Follower])
	gauge(metrics.TooStale, is[g.State.TooStale() != nil])
	gauge(metrics.BuildInfo, 1, g.Build)
}

func countConfigMaps(problems []configmap.Problem) float64 {
	names := map[string]bool{}
	for _, problem := range problems {
		if !problem.Warning {
			names[problem.ConfigMap] = true
		}
	}
	return float64(len(names))
}
