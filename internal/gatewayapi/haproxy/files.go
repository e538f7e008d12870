package haproxy

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

const configFile, socketFile, masterSocketFile = "haproxy.cfg", "runtime.sock", "master.sock"

//go:embed route.lua
var routeLua string

// skeleton returns the parts of a Model that only a reload can change. The only user input in it is the certificates' host names,
// which have been validated.
func skeleton(m *Model) string {
	var text strings.Builder
	for _, f := range m.Frontends {
		fmt.Fprintln(&text, f.Port, f.PublicPort, f.Settings, f.TCP != nil, f.certificateList())
	}
	return text.String()
}

func mapText(entries map[string]string) string {
	var text strings.Builder
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		fmt.Fprintln(&text, key, entries[key])
	}
	return text.String()
}

// writeFiles writes the files from which a new HAProxy process starts in the given state.
func writeFiles(dir string, m *Model, s *state) error {
	files := maps.Clone(s.certificates)
	for _, f := range m.Frontends {
		if f.Certificates != nil {
			files[f.certificateListFile()] = f.certificateList()
		}
	}
	var wildcards strings.Builder
	for _, wildcard := range s.wildcards {
		fmt.Fprintln(&wildcards, wildcard.Name, wildcard.Value)
	}
	maps.Copy(files, map[string]string{
		configFile: configText(m.Frontends, s.headerRules, s.pool.slots), "route.lua": routeLua, wildcardsMap: wildcards.String(),
		hostsMap: mapText(s.hosts), pathsMap: mapText(s.paths), programsMap: mapText(s.programs), backendsMap: mapText(s.backends),
	})

	var err error
	keys, _ := filepath.Glob(filepath.Join(dir, "*.pem")) // includes the keys of removed listeners
	for _, key := range keys {
		err = errors.Join(err, os.Remove(key))
	}
	return errors.Join(err, writeAll(dir, files))
}

func writeAll(dir string, files map[string]string) (err error) {
	for name, text := range files {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return err
}

// checkConfig has HAProxy validate the configuration in dir, and returns its output.
func checkConfig(ctx context.Context, dir string) ([]byte, error) {
	check := exec.CommandContext(ctx, programName, "-c", "-f", configFile)
	check.Dir = dir
	return check.CombinedOutput()
}
