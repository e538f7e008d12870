package edit

import (
	"bytes"
	"crypto/ed25519"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

var (
	noon     = time.Date(2027, 1, 1, 12, 0, 0, 0, time.UTC)
	defaults = configmap.Settings{LabelKey: configmap.DefaultLabelKey, SocketDir: configmap.DefaultSocketDir}
	alice    = access.Subject{Name: "alice"}
)

func keyLine(seed byte) string {
	public, _ := ssh.NewPublicKey(ed25519.NewKeyFromSeed(bytes.Repeat([]byte{seed}, ed25519.SeedSize)).Public())
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(public)))
}

func labelled(name string, kind configmap.Kind, data map[string]string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{defaults.LabelKey: string(kind)}}, Data: data}
}

func allows(name, text string) *corev1.ConfigMap {
	return labelled(name, configmap.Allows, map[string]string{access.AllowsKey: text})
}

func authorized(name, user, groups, keys string) *corev1.ConfigMap {
	data := map[string]string{access.UserKey: user, access.GroupsKey: groups, access.AuthorizedKeysKey: keys}
	return labelled(name, configmap.Authorized, data)
}

func immutable(cm *corev1.ConfigMap) *corev1.ConfigMap {
	cm.Immutable = new(true)
	return cm
}

func draftOf(configMaps ...*corev1.ConfigMap) *Draft { return NewDraft(configMaps, defaults, noon) }

// written returns a new draft of the namespace as d leaves it.
func written(d *Draft) *Draft {
	var configMaps []*corev1.ConfigMap
	for _, cm := range d.is {
		configMaps = append(configMaps, cm)
	}
	return draftOf(configMaps...)
}

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// assertNoted expects a line that contains part or, if part is empty, no line.
func assertNoted(t *testing.T, lines []string, part string) {
	t.Helper()
	if found := slices.ContainsFunc(lines, func(line string) bool { return strings.Contains(line, part) }); found != (part != "") {
		t.Errorf("got %q, want %q", lines, part)
	}
}
