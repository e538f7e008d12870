package haproxy

import (
	_ "embed"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"text/template"
	"time"
)

const configFile, socketFile = "haproxy.cfg", "runtime.sock"

var (
	//go:embed route.lua
	routeLua string
	//go:embed haproxy.cfg.tmpl
	configText     string
	configTemplate = template.Must(template.New(configFile).Parse(configText))
)

var hasIPv6 = sync.OnceValue(func() bool {
	probe, err := net.ListenPacket("udp6", "[::]:0") //nolint:noctx // it does not block
	return err == nil && probe.Close() == nil
})

// skeleton returns all that only a reload can change. Of a user's text, it holds just
// the host names of certificates, which are checked to be such.
func skeleton(m *Model) string {
	var text strings.Builder
	for _, f := range m.Frontends {
		fmt.Fprintln(&text, f.Port, f.PublicPort, f.Settings, f.TCP != nil, f.certificateList())
	}
	return text.String()
}

func (f Frontend) certificateFile(i int) string { return fmt.Sprintf("%d-%d.pem", f.Port, i) }

func (f Frontend) certificateList() string {
	var list strings.Builder
	for i, certificate := range f.Certificates {
		fmt.Fprintln(&list, f.certificateFile(i), certificate.Hostname)
	}
	return list.String()
}

func certificatesOf(m *Model) map[string]string {
	files := map[string]string{}
	for _, f := range m.Frontends {
		for i, certificate := range f.Certificates {
			files[f.certificateFile(i)] = certificate.PEM
		}
	}
	return files
}

func mapText(entries map[string]string) string {
	var text strings.Builder
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		fmt.Fprintln(&text, key, entries[key])
	}
	return text.String()
}

// writeFiles puts on disk all that a new HAProxy needs to be in a state.
func writeFiles(dir string, m *Model, s *state) error {
	const mostConnections = 100_000 // which take twice as many descriptors
	connections := 64
	files := maps.Clone(s.certificates)
	for _, f := range m.Frontends {
		if connections = min(connections+f.MaxConnections, mostConnections); f.Certificates != nil {
			files[fmt.Sprint(f.Port, ".list")] = f.certificateList()
		}
	}
	var config, wildcards strings.Builder
	err := configTemplate.Execute(&config, struct {
		*Model
		Slots          []*slot
		Socket         string
		IPv6           bool
		MaxConnections int
		Forever        time.Duration
	}{m, s.pool.slots, socketFile, hasIPv6(), min(connections, descriptorRoom()), Forever})
	for _, wildcard := range s.wildcards {
		fmt.Fprintln(&wildcards, wildcard.Name, wildcard.Value)
	}
	maps.Copy(files, map[string]string{
		configFile: config.String(), "route.lua": routeLua, wildcardsMap: wildcards.String(),
		hostsMap: mapText(s.hosts), pathsMap: mapText(s.paths), programsMap: mapText(s.programs), backendsMap: mapText(s.backends),
	})

	keys, _ := filepath.Glob(filepath.Join(dir, "*.pem")) // those of listeners that are gone
	for _, key := range keys {
		err = errors.Join(err, os.Remove(key))
	}
	for name, text := range files {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return err
}
