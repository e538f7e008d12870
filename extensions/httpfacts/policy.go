package httpfacts

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/postern-dev/postern/controllers/extension"
)

// A policy is one endpoint to poll.
type policy struct {
	url                         *url.URL
	picker                      extension.Picker[map[string]json.RawMessage]
	interval, timeout, validFor time.Duration
}

func parsePolicy(data map[string]string) (p policy, err error) {
	known := []string{"url", "facts", "interval", "timeout", "valid_for"}
	for _, key := range slices.Sorted(maps.Keys(data)) {
		if !slices.Contains(known, key) {
			return p, fmt.Errorf("%s: unknown data key (use one of: %s)", key, strings.Join(known, ", "))
		}
	}
	if p.url, err = parseURL(data["url"]); err != nil {
		return p, fmt.Errorf("url: %w", err)
	}
	if p.picker, err = extension.NewPicker[map[string]json.RawMessage](cmp.Or(strings.TrimSpace(data["facts"]), "body"), "body"); err != nil {
		return p, fmt.Errorf("facts: %w", err)
	}
	duration := func(key string, fallback time.Duration) time.Duration {
		text := strings.TrimSpace(data[key])
		if text == "" {
			return fallback
		}
		d, bad := time.ParseDuration(text)
		if bad != nil || d < time.Second {
			err = fmt.Errorf("%s: %.40q is not a time of a second or more, such as 30s or 5m", key, text)
		}
		return d
	}
	p.interval, p.timeout = duration("interval", time.Minute), duration("timeout", 10*time.Second)
	if p.validFor = duration("valid_for", 5*p.interval); err == nil && p.validFor < 2*p.interval {
		err = errors.New("valid_for: must be at least twice the interval, or the facts would go stale between polls")
	}
	return p, err
}

// parseURL never quotes the text, which may hold a secret.
func parseURL(text string) (*url.URL, error) {
	u, err := url.Parse(strings.TrimSpace(text))
	if err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http" {
		return nil, errors.New("must start with https:// or http://, and name a host")
	}
	return u, nil
}
