package haproxy

import (
	"fmt"
	"slices"
	"strings"
)

func (f Frontend) certificateFile(i int) string { return fmt.Sprintf("%d-%d.pem", f.Port, i) }

func (f Frontend) certificateListFile() string { return fmt.Sprint(f.Port, ".list") }

func certificatesOf(m *Model) map[string]string {
	files := map[string]string{}
	for _, f := range m.Frontends {
		for i, certificate := range f.Certificates {
			files[f.certificateFile(i)] = certificate.PEM
		}
	}
	return files
}

// certificateList gives every line a filter. Without one, HAProxy would serve a certificate
// for all the names in it, even those that have a listener of their own.
func (f Frontend) certificateList() string {
	const noName, namesPerLine = "!*", 100 // HAProxy limits a line's words and bytes
	var list strings.Builder
	for i, certificate := range f.Certificates {
		names := f.serverNames(certificate)
		if len(names) == 0 {
			names = []string{noName}
		}
		for line := range slices.Chunk(names, namesPerLine) {
			fmt.Fprintln(&list, f.certificateFile(i), strings.Join(slices.Concat(line, f.exclusions(line)), " "))
		}
	}
	return list.String()
}

// serverNames returns the listener's hostname, and the certificate's names that belong to the listener. It omits redundant names,
// because changing the list requires a reload.
func (f Frontend) serverNames(c Certificate) (names []string) {
	if c.Hostname != "" {
		names = append(names, c.Hostname)
	}
	alone := !slices.ContainsFunc(f.Certificates, func(other Certificate) bool { return other.Hostname == c.Hostname && other.PEM != c.PEM })
	for _, name := range c.Names {
		implied := name == c.Hostname || alone && (c.Hostname == "" || c.Hostname == wildcardFor(name))
		if !implied && f.belongsTo(name, c.Hostname) {
			names = append(names, name)
		}
	}
	return names
}

// belongsTo reports whether hostname is the most specific of the port's hostnames that covers name.
func (f Frontend) belongsTo(name, hostname string) bool {
	return Covers(hostname, name) && !slices.ContainsFunc(f.Certificates, func(other Certificate) bool {
		return other.Hostname != hostname && Covers(hostname, other.Hostname) && Covers(other.Hostname, name)
	})
}

// exclusions excludes other listeners' hostnames from a line's wildcards. HAProxy would otherwise prefer a wildcard with an ECDSA
// key to an exact name with an RSA key.
func (f Frontend) exclusions(line []string) (filters []string) {
	for _, other := range f.Certificates {
		wildcard := wildcardFor(other.Hostname)
		if wildcard != "" && slices.Contains(line, wildcard) && !slices.Contains(filters, "!"+other.Hostname) {
			filters = append(filters, "!"+other.Hostname)
		}
	}
	return filters
}

// wildcardFor returns the one wildcard that HAProxy tries for an exact name, or "".
func wildcardFor(name string) string {
	label, parent, found := strings.Cut(name, ".")
	if !found || label == "*" {
		return ""
	}
	return "*." + parent
}

// Covers reports whether every host that matches name also matches pattern. Both have the form of Host.Name.
func Covers(pattern, name string) bool {
	suffix, wild := strings.CutPrefix(pattern, "*")
	return pattern == "" || pattern == name || wild && strings.HasSuffix(name, suffix)
}
