package address

import (
	"strings"
	"testing"
)

func TestAdviceForATargetIsRight(t *testing.T) {
	for text, want := range map[string]string{
		"postgres":            "(write postgres:5432)",
		"redis.db.svc":        "(write redis.db.svc:6379)",
		"wiki:":               "(write wiki:PORT)",
		"10.2.0.0/16":         "(write 10.2.0.0/16:PORT)",
		"[fd00::1]":           "(write [fd00::1]:PORT)",
		"svc/postgres":        " postgres.NAMESPACE.svc:5432)",
		"Service/web.shop:80": " web.shop.svc:80)",
		"deploy/web":          " NAME.NAMESPACE.svc:PORT)",
		"alice@db":            "(write HOST:PORT)",
		"db 5432":             "(write HOST:PORT)",
		"":                    "(write HOST:PORT)",
	} {
		if _, _, err := Split(text); err == nil || !strings.HasSuffix(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", text, err, want)
		}
	}
}
