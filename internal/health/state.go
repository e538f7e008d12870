package health

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/postern-dev/postern/internal/enforce"
	"github.com/postern-dev/postern/internal/metrics"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// stateCollector reads the State at each scrape, so that its gauges cannot go stale.
type stateCollector struct {
	state *enforce.State
	build string
}

func (c stateCollector) Describe(chan<- *prometheus.Desc) {}

func (c stateCollector) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	is := map[bool]float64{true: 1}
	for _, feed := range c.state.Status() {
		kind := string(feed.Kind)
		gauge(metrics.WatchUp, is[feed.Synced && feed.Trouble == nil], kind)
		gauge(metrics.ContactAge, time.Since(feed.LastContact).Seconds(), kind)
		gauge(metrics.InvalidConfigMaps, countConfigMaps(feed.Problems), kind)
	}
	gauge(metrics.FailingConfigMaps, countConfigMaps(c.state.Serving.Get().Failures), string(configmap.Rules))
	gauge(metrics.FailingConfigMaps, countConfigMaps(c.state.ImportFailures.Get()), string(configmap.Service))
	gauge(metrics.Leader, is[!c.state.Team.Get().Follower])
	gauge(metrics.TooStale, is[c.state.TooStale() != nil])
	gauge(metrics.BuildInfo, 1, c.build)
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
