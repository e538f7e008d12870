package address

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
)

// usualPorts are suggested for a host whose name starts with one of these labels.
var usualPorts = map[string]string{
	"postgres": "5432", "postgresql": "5432", "mysql": "3306", "mariadb": "3306", "redis": "6379", "mongo": "27017", "mongodb": "27017",
}

var (
	// hostOrPattern matches a name, a name with *, an address or a range.
	hostOrPattern = regexp.MustCompile(`^([\w*-]+(\.[\w*-]+)*\.?|[0-9.]+/[0-9]+|\[[0-9A-Fa-f:./]+\])$`)
	// kubectlName matches svc/postgres and db/postgres:5432, but no address range.
	kubectlName = regexp.MustCompile(`^([A-Za-z][\w.-]*)/([A-Za-z][\w.-]*)(?::([0-9*-]*))?$`)
)

func suggestPort(host string) string {
	label, _, _ := strings.Cut(strings.ToLower(host), ".")
	return cmp.Or(usualPorts[label], "PORT")
}

// missingPort repeats the host in its advice only if the host itself is valid.
func missingPort(text, host string) error {
	if !hostOrPattern.MatchString(host) {
		return fmt.Errorf("%q has no port, and is not a host name (write HOST:PORT)", text)
	}
	return fmt.Errorf("%q has no port (write %s:%s)", text, host, suggestPort(host))
}

// notADNSName returns the error for a text that kubectlName matches.
func notADNSName(text string, match []string) error {
	kind, name, port := strings.ToLower(match[1]), match[2], match[3]
	host := "NAME.NAMESPACE.svc"
	if kind == "svc" || kind == "service" || kind == "services" {
		name, namespace, _ := strings.Cut(strings.TrimSuffix(name, ".svc"), ".")
		namespace, _, _ = strings.Cut(namespace, ".")
		host = name + "." + cmp.Or(namespace, "NAMESPACE") + ".svc"
	}
	return fmt.Errorf("%q is not a host name (write the Service's DNS name, as in %s:%s)", text, host, cmp.Or(port, suggestPort(host)))
}
