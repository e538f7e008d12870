// Package metrics declares every metric in one place. No label takes a value
// that a user or a ConfigMap chooses, so the number of series is bounded.
package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Registry is apart from Prometheus's default one, which belongs to whoever
// uses postern as a library.
var Registry = prometheus.NewRegistry()

func init() {
	for _, registry := range []*prometheus.Registry{Registry, GatewayAPIRegistry} {
		registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), DroppedLines)
	}
	HAProxyLoads.WithLabelValues("start") // a series must exist for its first rise to show
	HAProxyLoads.WithLabelValues("reload")
}

var declare = promauto.With(Registry)

// DroppedLines is in both registries.
var DroppedLines = prometheus.NewCounterVec(prometheus.CounterOpts{
	Name: "postern_log_dropped_lines_total",
	Help: "Lines that were dropped because the output of a log was blocked, full or closed.",
}, []string{"log"})

// Metrics of the controllers.
var (
	WatchBreaks = declare.NewCounterVec(prometheus.CounterOpts{
		Name: "postern_watch_breaks_total",
		Help: "Times that a watch failed or went silent, and had to be listed afresh.",
	}, []string{"kind", "reason"})
	EnforceSeconds = declare.NewHistogramVec(prometheus.HistogramOpts{
		Name:    "postern_enforce_seconds",
		Help:    "Time from hearing of an edit until it is in force and its losers are closed.",
		Buckets: prometheus.ExponentialBuckets(0.0001, 4, 9),
	}, []string{"kind"})
)

// Metrics of the gateway.
var (
	Open = declare.NewGaugeVec(prometheus.GaugeOpts{
		Name: "postern_open",
		Help: "Logins, reverse listeners and streams that are open.",
	}, []string{"type"})
	Opened = declare.NewCounterVec(prometheus.CounterOpts{
		Name: "postern_opened_total",
		Help: "Logins, reverse listeners and streams that were admitted.",
	}, []string{"type"})
	Cuts = declare.NewCounterVec(prometheus.CounterOpts{
		Name: "postern_cuts_total",
		Help: "Logins, reverse listeners and streams that were closed because their access ended.",
	}, []string{"type"})
	Denials = declare.NewCounterVec(prometheus.CounterOpts{
		Name: "postern_denials_total",
		Help: "Requests that were refused to someone who proved a listed key.",
	}, []string{"action"})
	Unauthenticated = declare.NewCounter(prometheus.CounterOpts{
		Name: "postern_unauthenticated_total",
		Help: "Connections that ended without a login.",
	})
	Limited = declare.NewCounterVec(prometheus.CounterOpts{
		Name: "postern_limited_total",
		Help: "Connections, logins, streams and listeners that a limit turned away, and users put out for memory.",
	}, []string{"limit"})
	AuditUp = declare.NewGauge(prometheus.GaugeOpts{
		Name: "postern_audit_up",
		Help: "0 while the audit log cannot be written, so that new logins, listeners and streams are refused.",
	})
	Links = declare.NewGaugeVec(prometheus.GaugeOpts{
		Name: "postern_links",
		Help: "SSH connections that rules keep to peers.",
	}, []string{"state"})
	Bytes = declare.NewCounterVec(prometheus.CounterOpts{
		Name: "postern_bytes_total",
		Help: "Bytes that streams carried, to the target (sent) and back (received).",
	}, []string{"direction"})
)

// Gauges that are read from the live state at each scrape.
var (
	WatchUp           = describe("postern_watch_up", "1 while the kind has synced and its watch is not known to be broken.", "kind")
	ContactAge        = describe("postern_api_contact_age_seconds", "Time since the source last answered. A quiet watch is heard from every 20 s.", "kind")
	InvalidConfigMaps = describe("postern_invalid_configmaps", "ConfigMaps with an error in them.", "kind")
	FailingConfigMaps = describe("postern_failing_configmaps", "Valid ConfigMaps with a rule or an import that does not work.", "kind")
	Leader            = describe("postern_leader", "1 on the replica that writes.")
	TooStale          = describe("postern_too_stale", "1 while --max-staleness refuses new connections.")
	BuildInfo         = describe("postern_build_info", "Always 1.", "version")
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

// GatewayAPIRegistry holds the metrics of postern gateway-api.
var GatewayAPIRegistry = prometheus.NewRegistry()

// HAProxyLoads counts starts and reloads.
var HAProxyLoads = promauto.With(GatewayAPIRegistry).NewCounterVec(prometheus.CounterOpts{
	Name: "postern_haproxy_loads_total",
	Help: "Times that HAProxy was started or reloaded.",
}, []string{"how"})
