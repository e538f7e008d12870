package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/postern-dev/postern/internal/kube/manifest"
	"github.com/postern-dev/postern/internal/policy/access"
)

func readKeys(con Console, paths []string) (all []string, err error) {
	for _, path := range paths {
		if _, err := access.ParseKeyLine(path); err == nil {
			return nil, errors.New("--key takes a file; pipe the key into --key - instead")
		} else if strings.Contains(path, "\n") { // the error omits it, because it may be a private key
			return nil, errors.New("--key takes the name of a file, not its content")
		}
		text, err := manifest.ReadText(path, con.In)
		if err != nil {
			return nil, fmt.Errorf("--key: %w", err)
		}
		lines, err := access.ParseKeyFile(strings.ToValidUTF8(text, "?")) // a comment may be in Latin-1, but a ConfigMap needs UTF-8
		switch {
		case strings.Contains(text, "PRIVATE KEY") || strings.Contains(text, "PuTTY-User-Key-File"):
			return nil, fmt.Errorf("--key %s: this is a private key, and nothing was written (give the public key, from its .pub file)", path)
		case err != nil:
			return nil, fmt.Errorf("--key %s: %w", path, err)
		case lines == nil:
			return nil, fmt.Errorf("--key %s: it holds no key", path)
		}
		all = append(all, lines...)
	}
	return all, nil
}
