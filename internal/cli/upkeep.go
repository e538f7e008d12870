package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strings"

	"github.com/postern-dev/postern/internal/cli/edit"
	"github.com/postern-dev/postern/internal/kube/manifest"
	"github.com/postern-dev/postern/internal/policy/access"
)

// This file has the changes that concern no one subject. They also work on a folder.

// Prune removes the grants that have expired.
func (c Change) Prune(ctx context.Context, con Console) error {
	return c.applyAnywhere(ctx, con, plan{edit: func(d *edit.Draft) error {
		d.Prune()
		return nil
	}})
}

// RevokeKeys refuses keys for everyone. Each is a fingerprint, a key, the name of a file that holds one, or "-".
func (c Change) RevokeKeys(ctx context.Context, con Console, keys []string) error {
	var fingerprints []string
	for _, key := range keys {
		fingerprint, err := readFingerprint(con, key)
		if err != nil {
			return err
		}
		fingerprints = append(fingerprints, fingerprint)
	}
	return c.applyAnywhere(ctx, con, plan{worksOffline: true, endsRecords: true, edit: func(d *edit.Draft) error {
		for _, fingerprint := range fingerprints {
			d.RevokeKey(fingerprint)
		}
		return nil
	}})
}

func (c Change) applyAnywhere(ctx context.Context, con Console, p plan) error {
	if c.Folder.Dir != "" {
		return c.applyToFolder(ctx, con, p)
	}
	return c.apply(ctx, con, p)
}

// notAFileName matches an argument that is itself a fingerprint or a key. It is never printed, because it may be a private key.
var notAFileName = regexp.MustCompile(`(?i:SHA256|MD5):|([0-9a-f]{2}:){15}|(^|\s)AAAA|PRIVATE KEY|\n`)

// readFingerprint refuses a file with several keys, because that may be everyone's authorized_keys.
func readFingerprint(con Console, argument string) (string, error) {
	text, flag := argument, "--key"
	if !notAFileName.MatchString(argument) {
		var err error
		flag += " " + argument
		if text, err = manifest.ReadText(argument, con.In); errors.Is(err, fs.ErrNotExist) {
			return "", fmt.Errorf("%s: there is no such file (a fingerprint starts with SHA256:)", flag)
		} else if err != nil {
			return "", fmt.Errorf("--key: %w", err)
		}
	}
	switch found, err := access.FingerprintsOf(text); {
	case err != nil:
		return "", fmt.Errorf("%s: %w", flag, err)
	case len(found) == 0:
		return "", fmt.Errorf("%s: it holds no key", flag)
	case len(found) > 1:
		return "", fmt.Errorf("%s: it holds %d keys, and none was revoked (give --key for each one that you mean): %s",
			flag, len(found), strings.Join(found, " "))
	default:
		return found[0], nil
	}
}
