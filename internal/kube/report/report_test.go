package report_test

import (
	"fmt"
	"net/netip"
	"reflect"
	"strings"
	"testing"

	"github.com/postern-dev/postern/internal/kube/report"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// Replicas and clients of different builds read each other's reports, so this must stay readable.
const storedV1 = `{"version":1,"pod":"postern-0","ips":["192.0.2.1","2001:db8::1"],"build":"v1","leader":true,"enforced":{"allows":"7"},` +
	`"ports":"1,10001-10003,65535","leavingPorts":"80","hostKeys":["host"],"clientKeys":["client"],` +
	`"links":[{"peer":"ssh://u@a:22","up":true,"hostKey":"SHA256:x"},{"peer":"ssh://u@b:22","up":false,"trouble":"refused"}],` +
	`"failures":[{"configMap":"a","cause":"busy"}],` +
	`"problems":[{"configMap":"b","key":"allows","line":2,"path":"alice","cause":"odd","warning":true}],"omitted":3}`

func TestVersion1IsWrittenAndReadAsStored(t *testing.T) {
	want := report.Report{
		Version: 1, Pod: "postern-0", IPs: []netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1")},
		Build: "v1", Leader: true, Enforced: map[configmap.Kind]string{configmap.Allows: "7"},
		Serving: report.Serving{
			Ports: report.Ports{1, 10001, 10002, 10003, 65535}, LeavingPorts: report.Ports{80}, HostKeys: []string{"host"},
			ClientKeys: []string{"client"},
			Links:      []report.Link{{Peer: "ssh://u@a:22", Up: true, HostKey: "SHA256:x"}, {Peer: "ssh://u@b:22", Error: "refused"}},
			Failures:   []configmap.Problem{{ConfigMap: "a", Cause: "busy"}},
		},
		Problems: []configmap.Problem{
			{ConfigMap: "b", Place: configmap.Place{Key: "allows", Line: 2, Path: "alice"}, Cause: "odd", Warning: true},
		},
		Omitted: 3,
	}
	if got := want.Encode(); got != storedV1 {
		t.Errorf("got  %s\nwant %s", got, storedV1)
	}
	for _, stored := range []string{storedV1, `{"addedLater":[1],` + storedV1[1:]} {
		if got, err := report.Decode(stored); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v\nwant %+v", got, err, want)
		}
	}
}

func TestReportThatCannotBeTrustedIsAnError(t *testing.T) {
	for stored, want := range map[string]string{
		``:                              "cannot be read",
		`{"version":2}`:                 "has version 2",
		`{"version":1,"ports":"2,1"}`:   "not an ascending list",
		`{"version":1,"ports":"3-2"}`:   "not an ascending list",
		`{"version":1,"ports":"65536"}`: "not an ascending list",
	} {
		if _, err := report.Decode(stored); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", stored, err, want)
		}
	}
}

func TestReportOfManyErrorsFitsAnAnnotationAndCountsWhatItOmits(t *testing.T) {
	const each, annotationLimit = 2000, 256 << 10
	var r report.Report
	for i := range each {
		problem := configmap.Problem{
			ConfigMap: fmt.Sprintf("%0253d", i/10), Place: configmap.Place{Path: strings.Repeat("p", 5000)}, Cause: strings.Repeat("c", 5000),
		}
		r.Problems, r.Failures = append(r.Problems, problem), append(r.Failures, problem)
		r.Links = append(r.Links, report.Link{Peer: fmt.Sprint("ssh://u@peer", i), Error: strings.Repeat("t", 400)})
		r.Ports = append(r.Ports, uint16(10000+2*i))
	}
	stored := r.Encode()
	got, err := report.Decode(stored)
	if err != nil || len(stored) > annotationLimit {
		t.Fatalf("%d bytes, %v", len(stored), err)
	}
	if told := len(got.Problems) + len(got.Failures) + len(got.Links); told+got.Omitted != 3*each || !reflect.DeepEqual(got.Ports, r.Ports) {
		t.Errorf("%d told and %d omitted of %d; %d ports of %d", told, got.Omitted, 3*each, len(got.Ports), each)
	}
	if got.Problems[0].ConfigMap == got.Problems[3].ConfigMap {
		t.Error("one ConfigMap crowds out the others")
	}
}

func TestReportFitsAnAnnotationWhateverItsTextGrowsToInJSON(t *testing.T) {
	var r report.Report
	for i := range 100 {
		escaped := strings.Repeat("<", 1000)
		r.Problems = append(r.Problems, configmap.Problem{ConfigMap: fmt.Sprint(i), Place: configmap.Place{Path: escaped}, Cause: escaped})
		r.Links = append(r.Links, report.Link{Peer: escaped, Error: escaped})
	}
	r.Failures = r.Problems
	if size := len(r.Encode()); size > 256<<10 {
		t.Errorf("the report takes %d bytes", size)
	}
}
