package metrics

import (
	"slices"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
)

// series returns each series as NAME or NAME/LABEL-VALUE.
func series(t *testing.T, registry *prometheus.Registry) (all []string) {
	t.Helper()
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			name := family.GetName()
			for _, label := range metric.GetLabel() {
				name += "/" + label.GetValue()
			}
			all = append(all, name)
		}
	}
	return all
}

func TestSeriesExistBeforeTheirFirstIncreaseAndOnlyInTheirOwnRegistry(t *testing.T) {
	DroppedLines.WithLabelValues("diagnostic")
	gateway, gatewayAPI := series(t, Registry), series(t, GatewayAPIRegistry)
	for name, want := range map[string][2]bool{
		"postern_open/listener":                      {true, false},
		"postern_opened_total/login":                 {true, false},
		"postern_cuts_total/stream":                  {true, false},
		"postern_denials_total/dial":                 {true, false},
		"postern_limited_total/memory":               {true, false},
		"postern_haproxy_loads_total/reload":         {false, true},
		"postern_log_dropped_lines_total/diagnostic": {true, true},
		"go_goroutines":                              {true, true},
	} {
		if got := [2]bool{slices.Contains(gateway, name), slices.Contains(gatewayAPI, name)}; got != want {
			t.Errorf("%s is in the two registries: %v, want %v", name, got, want)
		}
	}
}
