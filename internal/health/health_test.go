package health

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/postern-dev/postern/internal/enforce"
	"github.com/postern-dev/postern/internal/kube/replica"
	"github.com/postern-dev/postern/internal/kube/report"
	"github.com/postern-dev/postern/internal/latest"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

func get(t *testing.T, handler http.Handler, path string) (status int, body string) {
	recorder := httptest.NewRecorder()
	handler.ServeHTTP(recorder, httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, nil))
	return recorder.Code, recorder.Body.String()
}

func newGateway(ready error) Gateway {
	return Gateway{
		Build: "v1", State: enforce.New(""), Ready: func() error { return ready },
		Serving: new(latest.Value[report.Serving]), ImportFailures: new(latest.Value[[]configmap.Problem]), Team: new(latest.Value[replica.Team]),
	}
}

func TestAGatewayThatIsNotReadySaysWhyAndIsStillHealthy(t *testing.T) {
	gateway := newGateway(errors.New("no keys"))
	handler := gateway.Handler()
	ServeFerry(handler, gateway.Ready, nil)
	for path, want := range map[string]string{
		"/healthz": "200 ok\n", "/readyz": "503 no keys\n", "/health": "503 no keys\n", "/ports/unused": "503 no keys\n",
	} {
		if status, body := get(t, handler, path); fmt.Sprint(status, " ", body) != want {
			t.Errorf("%s: got %d %q, want %q", path, status, body, want)
		}
	}
}

func TestGaugesAreReadAtEachScrapeAndCountConfigMapsWithErrors(t *testing.T) {
	gateway := newGateway(nil)
	handler := gateway.Handler()
	assertScraped := func(lines ...string) {
		t.Helper()
		_, body := get(t, handler, "/metrics")
		for _, line := range lines {
			if !strings.Contains(body, "\n"+line+"\n") {
				t.Errorf("the metrics lack %s", line)
			}
		}
	}
	assertScraped("postern_leader 1", `postern_failing_configmaps{kind="rules"} 0`, `postern_build_info{version="v1"} 1`)
	gateway.State.Feed(configmap.Allows)
	gateway.Team.Set(replica.Team{Follower: true})
	gateway.Serving.Set(report.Serving{Failures: []configmap.Problem{{ConfigMap: "a"}, {ConfigMap: "a"}, {ConfigMap: "b", Warning: true}}})
	assertScraped("postern_leader 0", `postern_failing_configmaps{kind="rules"} 1`, `postern_watch_up{kind="allows"} 0`)
}

func TestFerryIsOfferedEachPortOnceAndNeverAReservedOne(t *testing.T) {
	mux, asked := http.NewServeMux(), map[uint16]int{}
	ServeFerry(mux, func() error { return nil }, func(port uint16) bool {
		asked[port]++
		return true
	})
	for range 2 {
		if status, body := get(t, mux, "/ports/unused"); status != http.StatusServiceUnavailable {
			t.Errorf("with every port reserved it answered %d %q", status, body)
		}
	}
	for port := uint16(10000); port < 32768; port++ {
		if asked[port] != 1 {
			t.Fatalf("port %d was considered %d times", port, asked[port])
		}
	}
}
