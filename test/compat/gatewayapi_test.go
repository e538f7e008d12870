package compat

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

func TestTheGatewayAPIAdoptsItsServiceAndKeepsItsMetrics(t *testing.T) {
	t.Parallel()
	release, checkout, island := released(t), current(t), testbed.NewIsland(t)
	s := &site{t: t, Namespace: testbed.SharedCluster(t).NewNamespace(t)}
	api := s.InstallGatewayAPI(t)
	api.SetListeners(t, "{name: http, protocol: HTTP, port: 80}")
	const backendIP = "10.1.0.1"
	must(t, api.AddBackend(t.Context(), "web", backendIP))
	must(t, api.SetRoute(t.Context(), "web", "{backendRefs: [{name: web, port: 80}]}"))

	serve := func(v version) (services map[string]string, metrics surface) {
		api.Binary = v.binary
		process := api.StartOn(t, island, api.Account, "--shutdown-delay", "0s")
		// A second route gets its status from the leader, which has then been over the Service too.
		must(t, api.SetRoute(t.Context(), v.name, "{backendRefs: [{name: web, port: 80}]}"))
		testbed.Eventually(t, "the route has a status", func() bool {
			return strings.Contains(s.kubectl("get", "httproute", v.name, "--output", "jsonpath={.status}"), "Accepted")
		})
		url := fmt.Sprintf("http://web.test:%d/", api.TargetPort(t, 80))
		testbed.Eventually(t, "the first route is served", func() bool { return strings.Contains(testbed.Fetch(island.Client, url), backendIP) })
		metrics = surface{}
		metrics.addMetrics(testbed.Fetch(island.Client, "http://pod:8080/metrics"))
		island.Client.CloseIdleConnections()
		process.Signal(syscall.SIGTERM)
		process.Wait()
		return s.resourceVersions("services"), metrics
	}
	servicesBefore, metricsBefore := serve(release)
	servicesAfter, metricsAfter := serve(checkout)
	assertSameVersions(t, servicesBefore, servicesAfter)
	assertKept(t, metricsBefore, metricsAfter)
}
