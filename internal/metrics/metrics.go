// Package metrics declares every metric in one place. No label takes a value
// that a user or a ConfigMap chooses, so the number of series is bounded.
package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Registry holds the metrics of postern run. Prometheus's default registry is left to programs that use postern as a library.
var Registry = prometheus.NewRegistry()

// GatewayAPIRegistry holds the metrics of postern gateway-api.
var GatewayAPIRegistry = prometheus.NewRegistry()

func init() {
	for _, registry := range []*prometheus.Registry{Registry, GatewayAPIRegistry} {
		registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	}
	GatewayAPIRegistry.MustRegister(DroppedLines)
}

var (
	declare      = promauto.With(Registry)
	sessionTypes = []string{"login", "listener", "stream"}
)

// DroppedLines is in both registries.
var DroppedLines = counter(Registry, "postern_log_dropped_lines_total",
	"Lines that were dropped because the output of a log was blocked, full or closed.", "log")

// HAProxyLoads counts starts and reloads.
var HAProxyLoads = counter(GatewayAPIRegistry, "postern_haproxy_loads_total",
	"Times that HAProxy was started or reloaded.", "how", "start", "reload")

// Metrics of the controllers.
var (
	WatchBreaks = declare.NewCounterVec(prometheus.CounterOpts{
		Name: "postern_watch_breaks_total",
		Help: "Times that a watch failed or went silent, and had to be listed again.",
	}, []string{"kind", "reason"})
	EnforceSeconds = declare.NewHistogramVec(prometheus.HistogramOpts{
		Name:    "postern_enforce_seconds",
		Help:    "Time from receiving an edit until it is in force and the connections that lost access are closed.",
		Buckets: prometheus.ExponentialBuckets(0.0001, 4, 9),
	}, []string{"kind"})
)

// Metrics of the gateway.
var (
	Open   = gauge("postern_open", "Logins, reverse listeners and streams that are open.", "type", sessionTypes...)
	Opened = counter(Registry, "postern_opened_total", "Logins, reverse listeners and streams that were admitted.", "type", sessionTypes...)
	Cuts   = counter(Registry, "postern_cuts_total",
		"Logins, reverse listeners and streams that were closed because their access ended.", "type", sessionTypes...)
	Denials = counter(Registry, "postern_denials_total",
		"Requests that were refused to someone who proved a listed key.", "action", "login", "dial", "listen", "request")
	Limited = counter(Registry, "postern_limited_total",
		"Connections, logins, streams and listeners that a limit refused, and users who were disconnected to free memory.",
		"limit", "unauthenticated", "logins", "streams", "listeners", "memory", "rule_streams", "lookups", "descriptors", "guests", "sign_ins",
		"requests")
	Bytes = counter(Registry, "postern_bytes_total", "Bytes that streams carried, to the target (sent) and back (received).", "direction")
	Links = gauge("postern_links", "SSH connections that rules keep to peers.", "state")

	Unauthenticated = declare.NewCounter(prometheus.CounterOpts{
		Name: "postern_unauthenticated_total",
		Help: "Connections that ended without a login.",
	})
	AuditUp = declare.NewGauge(prometheus.GaugeOpts{
		Name: "postern_audit_up",
		Help: "0 while the audit log cannot be written, so that new logins, listeners and streams are refused.",
	})
)

// Metrics of sign-ins.
var (
	Issuers      = gauge("postern_issuers", "Valid issuers, by whether their discovery document and keys load.", "state", "up", "down")
	SignIns      = declare.NewGauge(prometheus.GaugeOpts{Name: "postern_sign_ins", Help: "Sign-ins that are stored."})
	SignInEvents = counter(Registry, "postern_sign_in_events_total", "Sign-ins that began, were refused, changed their groups or ended.",
		"event", "sign-in", "sign-in-refused", "sign-in-groups", "sign-in-ended")
	Refreshes = counter(Registry, "postern_sign_in_refreshes_total", "Refreshes that worked, that ended their sign-in, or that failed.",
		"result", "ok", "refused", "failed")
)

// Metrics of requests for approval.
var (
	Requests      = gauge("postern_requests", "Requests for approval that are stored.", "state", "pending", "approved")
	RequestEvents = counter(Registry, "postern_request_events_total", "Requests that were made, answered or ended.",
		"event", "request", "request-approved", "request-rejected", "request-withdrawn", "request-ended")
	Announcements = counter(Registry, "postern_webhook_posts_total", "Attempts to post a request to the approval webhook.",
		"result", "ok", "failed")
)

// Gauges that are read from the gateway's state at each scrape.
var (
	WatchUp    = describe("postern_watch_up", "1 while the kind has synced and its watch is not known to be broken.", "kind")
	ContactAge = describe("postern_api_contact_age_seconds",
		"Time since the source last answered. A watch with no events is checked every 20 s.", "kind")
	Unreadable = describe("postern_watch_forbidden",
		"1 while the gateway may not read the Services or EndpointSlices of a namespace.", "kind")
	InvalidConfigMaps = describe("postern_invalid_configmaps", "ConfigMaps with an error in them.", "kind")
	FailingConfigMaps = describe("postern_failing_configmaps", "Valid ConfigMaps with a rule or an import that does not work.", "kind")
	Leader            = describe("postern_leader", "1 on the replica that writes.")
	TooStale          = describe("postern_too_stale", "1 while --max-staleness refuses new connections.")
	BuildInfo         = describe("postern_build_info", "Always 1.", "version")
)

// counter creates the series of each value at once, because Prometheus sees a first increase only if the series existed before it.
func counter(registry prometheus.Registerer, name, help, label string, values ...string) *prometheus.CounterVec {
	vec := promauto.With(registry).NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{label})
	for _, value := range values {
		vec.WithLabelValues(value)
	}
	return vec
}

func gauge(name, help, label string, values ...string) *prometheus.GaugeVec {
	vec := declare.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, []string{label})
	for _, value := range values {
		vec.WithLabelValues(value)
	}
	return vec
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}
