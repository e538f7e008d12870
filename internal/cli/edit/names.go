package edit

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/postern-dev/postern/internal/policy/configmap"
)

// chooseName returns the name for a ConfigMap about a subject, which is the first of the parts. It prefers an existing ConfigMap that
// may be reused, including one with the name that the first release used.
func (d *Draft) chooseName(parts []string, reusable func(*corev1.ConfigMap) bool) string {
	if former := nameOf(parts...); former != distinctName(parts...) {
		if name, reused := d.search(former, reusable); reused {
			return name
		}
	}
	name, _ := d.search(distinctName(parts...), reusable)
	return name
}

// search returns the first of base, base-2, ... that may be reused, or else the first that is free.
func (d *Draft) search(base string, reusable func(*corev1.ConfigMap) bool) (name string, reused bool) {
	const lookAhead = 10 // to search past gaps that deletions left
	free := ""
	for n := 1; n <= lookAhead || free == ""; n++ {
		name := base
		if n > 1 {
			name += "-" + strconv.Itoa(n)
		}
		if cm := d.is[name]; cm == nil {
			free = cmp.Or(free, name)
		} else if cm.DeletionTimestamp == nil && len(cm.BinaryData) == 0 && reusable(cm) {
			return name, true
		}
	}
	return free, false
}

var (
	notInName = regexp.MustCompile(`[^a-z0-9]+`)
	plainText = regexp.MustCompile(`^[a-z0-9]([a-z0-9.-]{0,58}[a-z0-9])?(:[a-z0-9]{1,40})?$`)

	// reversible matches the parts, joined by spaces, in which each dash of the name can have only one
	// origin: keys or a lock of a subject with no dot, or a target with no dash of a subject with neither.
	reversible = regexp.MustCompile(`^([^. ]+ (keys|lock)|[^. -]+ (listen )?[^ -]+( temporary)?)$`)
	// reserved matches a user or a host that starts like a word that the names add.
	reserved = regexp.MustCompile(`^(group[- ]|user[- ]facts|\S+ listen[.:])`)
)

// distinctName is nameOf, with a hash of all the parts wherever other parts could give the same name. A dry run cannot see which names
// are taken in Git, so different parts must always give different names.
func distinctName(parts ...string) string {
	shape := make([]string, len(parts))
	for i, part := range parts {
		shape[i] = part
		if !plainText.MatchString(part) {
			shape[i] = "hashed" // by nameOf
		}
	}
	if text := strings.Join(shape, " "); reversible.MatchString(text) && !reserved.MatchString(text) {
		return nameOf(parts...)
	}
	return nameOf(parts...) + "-" + shortHash(strings.Join(parts, " "))
}

// nameOf joins parts into the name of a ConfigMap. Dots and colons become dashes, and a part that
// loses more than that gets a hash. Stored ConfigMaps are found by these names, so they cannot change.
func nameOf(parts ...string) string {
	var words []string
	for _, part := range parts {
		word := strings.Trim(fmt.Sprintf("%.60s", notInName.ReplaceAllString(strings.ToLower(part), "-")), "-")
		if !plainText.MatchString(part) {
			word = strings.TrimPrefix(word+"-"+shortHash(part), "-")
		}
		words = append(words, word)
	}
	name := strings.Join(words, "-")
	if (configmap.Document{Name: name}).IsFacts() {
		return "user-" + name
	}
	return name
}

func shortHash(text string) string { return fmt.Sprintf("%.3x", sha256.Sum256([]byte(text))) }
