package report

import (
	"slices"
	"testing"
)

func FuzzAReportSurvivesBeingStoredAgain(f *testing.F) {
	for _, seed := range []string{
		`{"version":1,"pod":"a","ips":["10.0.0.1"],"enforced":{"allows":"7"},"ports":"22,8000-8003","leavingPorts":"65535"}`,
		`{"version":1,"problems":[{"configMap":"a","line":3,"cause":"b"}],"links":[{"peer":"c","up":true}],"later":1}`,
		`{"version":1,"ports":"9-1"}`, `{"version":2}`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, stored string) {
		r, err := Decode(stored)
		if err != nil {
			return
		}
		if !slices.IsSorted(r.Ports) || !slices.IsSorted(r.LeavingPorts) {
			t.Fatal("the ports are out of order")
		}
		encoded := r.Encode()
		if again, err := Decode(encoded); err != nil || !slices.Equal(again.Ports, r.Ports) || again.Encode() != encoded {
			t.Fatalf("%s reads back as %s (%v)", encoded, again.Encode(), err)
		}
	})
}
