package routing

import (
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/postern-dev/postern/internal/gatewayapi/haproxy"
)

func FuzzClassParametersStayInRange(f *testing.F) {
	for _, seed := range []string{"nodeport", "example.com/a: 'b'\nc: 1", "a: [b]", "30s", "0", "1ns", "2562047h", "100000", "TLSv1.3"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		for _, key := range parameterKeys {
			p, _ := new(translator).readParameters(nil)
			if p.set(key, value) != nil {
				continue
			}
			for _, timeout := range []time.Duration{p.ClientTimeout, p.ServerTimeout, p.TunnelTimeout} {
				if timeout < time.Millisecond || timeout > haproxy.Forever {
					t.Fatalf("%s: HAProxy cannot wait for %s", key, timeout)
				}
			}
			if p.MaxConnections < 1 || p.serviceType == "" {
				t.Fatalf("%s: accepted %+v", key, p)
			}
			for name := range p.serviceAnnotations {
				if validation.IsQualifiedName(name) != nil {
					t.Fatalf("accepted the annotation %q", name)
				}
			}
		}
	})
}
