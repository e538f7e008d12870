package haproxy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"strings"
)

// A CertificateChecker asks HAProxy which certificates it refuses, since a single one would fail
// the whole configuration. That depends on its TLS library and on the system's policy, so it
// cannot be predicted. Use it from one goroutine.
type CertificateChecker struct {
	// Dir is as in Config.
	Dir string

	refusals map[string]string // by PEM; "" if HAProxy accepts it
}

// Refusals returns HAProxy's reason for each PEM that it refuses. It runs HAProxy only for PEMs that were not in the previous call.
// After an error, the result omits those that were not checked.
func (c *CertificateChecker) Refusals(ctx context.Context, pems []string) (map[string]string, error) {
	known := c.refusals
	c.refusals = make(map[string]string, len(pems))
	var unchecked []string
	for _, pem := range pems {
		if reason, checked := known[pem]; checked {
			c.refusals[pem] = reason
		} else {
			unchecked = append(unchecked, pem)
		}
	}
	err := c.check(ctx, unchecked)
	refusals := maps.Clone(c.refusals)
	maps.DeleteFunc(refusals, func(_, reason string) bool { return reason == "" })
	return refusals, err
}

// check tries all certificates together, and bisects a set that fails.
func (c *CertificateChecker) check(ctx context.Context, pems []string) error {
	if len(pems) == 0 {
		return nil
	}
	reason, err := c.try(ctx, pems)
	if err != nil {
		return err
	}
	if half := len(pems) / 2; reason != "" && half > 0 {
		return errors.Join(c.check(ctx, pems[:half]), c.check(ctx, pems[half:]))
	}
	for _, pem := range pems {
		c.refusals[pem] = reason
	}
	return nil
}

const (
	checkedList   = "checked.list"
	checkedConfig = "frontend check\n  timeout client 1s\n  bind 127.0.0.1:443 ssl crt-list " + checkedList + "\n" // -c binds nothing
)

var (
	// certificateAlert finds the first line about a certificate. It leaves out the process ID and
	// the place, so that each replica gives the same reason.
	certificateAlert = regexp.MustCompile(`(?m)^(?:\[ALERT\]| )(?:.* : )?(.*checked-\d+\.pem.*)`)
	checkedFile      = regexp.MustCompile(`'?checked-\d+\.pem[.a-z]*'?`)
)

// try returns "" if HAProxy loads all of the certificates.
func (c *CertificateChecker) try(ctx context.Context, pems []string) (reason string, err error) {
	dir, err := os.MkdirTemp(c.Dir, "check")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	files := map[string]string{configFile: checkedConfig}
	for i, pem := range pems {
		name := fmt.Sprintf("checked-%d.pem", i)
		files[name] = pem
		files[checkedList] += name + " !*\n"
	}
	if err := writeAll(dir, files); err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	output, err := checkConfig(ctx, dir)
	if err == nil {
		return "", nil
	}
	alert := certificateAlert.FindSubmatch(output)
	if alert == nil {
		return "", fmt.Errorf("HAProxy could not check certificates: %w: %.1000q", err, output)
	}
	return strings.Trim(checkedFile.ReplaceAllString(string(alert[1]), "(the certificate)"), ". "), nil
}
