package testbed

import (
	"os"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// Dir is a folder of manifests for postern run --dir.
type Dir struct {
	Path string

	t testing.TB
	// staging is where a file is written before it is renamed into Path, so that the gateway never
	// reads half of one.
	staging string
}

// NewDir returns a folder that holds the given ConfigMaps.
func NewDir(t testing.TB, configMaps ...*corev1.ConfigMap) *Dir {
	t.Helper()
	d := &Dir{Path: t.TempDir(), t: t, staging: t.TempDir()}
	d.Apply(configMaps...)
	return d
}

// Apply writes each ConfigMap to NAME.yaml.
func (d *Dir) Apply(configMaps ...*corev1.ConfigMap) {
	d.t.Helper()
	for _, configMap := range configMaps {
		d.Write(configMap.Name+".yaml", Manifest(d.t, configMap))
	}
}

// Delete removes the file that Apply wrote for the named ConfigMap.
func (d *Dir) Delete(name string) {
	d.t.Helper()
	must(d.t, os.Remove(filepath.Join(d.Path, name+".yaml")))
}

// Write creates or replaces a file in one step.
func (d *Dir) Write(file, text string) {
	d.t.Helper()
	staged := filepath.Join(d.staging, file)
	must(d.t, os.WriteFile(staged, []byte(text), 0o600))
	must(d.t, os.Rename(staged, filepath.Join(d.Path, file)))
}

// TempFile writes text to a file that only its owner can read, and returns the path.
func TempFile(t testing.TB, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// ReadFile returns a file's text.
func ReadFile(t testing.TB, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

// SocketDir is t.TempDir with a path short enough for unix sockets.
func SocketDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("/tmp", "postern")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
