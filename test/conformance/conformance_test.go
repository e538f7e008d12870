//go:build linux

package conformance

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	upstream "sigs.k8s.io/gateway-api/conformance"
	reportv1 "sigs.k8s.io/gateway-api/conformance/apis/v1"
	"sigs.k8s.io/gateway-api/conformance/utils/config"
	"sigs.k8s.io/gateway-api/conformance/utils/flags"
	"sigs.k8s.io/gateway-api/conformance/utils/suite"
	"sigs.k8s.io/gateway-api/pkg/features"
)

// supported decides which tests run.
var supported = []features.FeatureName{
	features.SupportGateway,
	features.SupportHTTPRoute,
	features.SupportTCPRoute,
	features.SupportReferenceGrant,

	features.SupportGatewayHTTPListenerIsolation,
	features.SupportGatewayInfrastructure,
	features.SupportGatewayPort8080,
	features.SupportHTTPRoute303RedirectStatusCode,
	features.SupportHTTPRoute307RedirectStatusCode,
	features.SupportHTTPRoute308RedirectStatusCode,
	features.SupportHTTPRouteBackendProtocolH2C,
	features.SupportHTTPRouteBackendProtocolWebSocket,
	features.SupportHTTPRouteBackendRequestHeaderModification,
	features.SupportHTTPRouteBackendTimeout,
	features.SupportHTTPRouteDestinationPortMatching,
	features.SupportHTTPRouteHostRewrite,
	features.SupportHTTPRouteMethodMatching,
	features.SupportHTTPRouteNamedRouteRule,
	features.SupportHTTPRouteParentRefPort,
	features.SupportHTTPRoutePathRedirect,
	features.SupportHTTPRoutePathRewrite,
	features.SupportHTTPRoutePortRedirect,
	features.SupportHTTPRouteQueryParamMatching,
	features.SupportHTTPRouteRequestTimeout,
	features.SupportHTTPRouteResponseHeaderModification,
	features.SupportHTTPRouteSchemeRedirect,
}

func TestConformance(t *testing.T) {
	c := startCluster(t)
	c.installPostern(t)
	upstream.RunConformanceWithOptions(t, options(t, c))
}

func options(t *testing.T, c *cluster) suite.ConformanceOptions {
	must(t, os.Setenv("KUBECONFIG", c.kubeconfig)) // t.Setenv would forbid the suite's parallel tests
	opts := upstream.DefaultOptions(t)
	opts.GatewayClassName = "postern"
	opts.ConformanceProfiles = []suite.ConformanceProfileName{suite.GatewayHTTPConformanceProfileName, suite.GatewayTCPConformanceProfileName}
	opts.SupportedFeatures = supported
	opts.CleanupBaseResources = false // the cluster ends with the test
	opts.ReportOutputPath = outPath("report.yaml")
	opts.Implementation = reportv1.Implementation{
		Organization: "postern-dev",
		Project:      "postern",
		URL:          "https://github.com/postern-dev/postern",
		Contact:      []string{"https://github.com/postern-dev/postern"},
		Version:      "devel",
	}
	shorten(&opts.TimeoutConfig)
	opts.Hook = announcer()
	flags.ApplyAll(&opts.ConfigurableOptions) // the command line wins
	return opts
}

// shorten lowers the timeouts, so that a failing test ends quickly. The suite's own, of up to five minutes, allow for clouds.
func shorten(c *config.TimeoutConfig) {
	for _, limit := range []*time.Duration{
		&c.GatewayMustHaveAddress, &c.GatewayMustHaveCondition, &c.GatewayStatusMustHaveListeners,
		&c.GatewayListenersMustHaveConditions, &c.GWCMustBeAccepted, &c.LatestObservedGenerationSet,
		&c.HTTPRouteMustHaveCondition, &c.HTTPRouteMustNotHaveParents, &c.TCPRouteMustHaveCondition,
		&c.RouteMustHaveParents, &c.MaxTimeToConsistency, &c.DefaultTestTimeout,
	} {
		*limit = 15 * time.Second
	}
	c.RequestTimeout = 5 * time.Second
	c.NamespacesMustBeReady = 45 * time.Second // it covers the start of some twenty pods
}

// announcer returns a hook that prints each verdict at once, and adds to a failure what postern and
// HAProxy have written since the verdict before.
func announcer() func(*testing.T, suite.ConformanceTest, *suite.ConformanceTestSuite) {
	output := &logReader{path: posternLog()}
	return func(t *testing.T, test suite.ConformanceTest, _ *suite.ConformanceTestSuite) {
		switch recent := output.next(); {
		case t.Failed():
			fmt.Println("FAIL", test.ShortName)
			t.Logf("postern and HAProxy wrote:\n%s", recent)
		case !t.Skipped():
			fmt.Println("ok  ", test.ShortName)
		}
	}
}

// installPostern installs the component where the suite has its Gateways, and waits for its pod.
func (c *cluster) installPostern(t *testing.T) {
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the last output of postern and HAProxy:\n%s", (&logReader{path: posternLog()}).next())
		}
	})
	c.kubectl(t, "apply", "--kustomize", "testdata")
	// The suite keeps certificates in these two, and the component opens no Secret by itself.
	role := repoPath("manifests", "components", "gateway-api", "secrets-role.yaml")
	c.kubectl(t, "create", "namespace", suite.WebBackendNamespace, "--save-config")
	for _, namespace := range []string{suite.InfrastructureNamespace, suite.WebBackendNamespace} {
		c.kubectl(t, "--namespace", namespace, "apply", "--filename", role)
		c.kubectl(t, "--namespace", namespace, "create", "rolebinding", posternName+"-secrets",
			"--role", posternName+"-secrets", "--serviceaccount", suite.InfrastructureNamespace+":"+posternName)
	}
	c.kubectl(t, "--namespace", suite.InfrastructureNamespace, "rollout", "status", "--timeout=30s", "deployment/"+posternName)
}

// posternName is the name of the component's objects.
const posternName = "postern-gateway-api"

func posternLog() string { return logPath("postern") }

func logPath(name string) string { return filepath.Join(outPath("logs"), name+".log") }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
