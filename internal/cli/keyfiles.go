package cli

import (
	"fmt"
	"strings"

	"github.com/postern-dev/postern/internal/kube/manifest"
	"github.com/postern-dev/postern/internal/policy/access"
)

// readKeys reads the public keys in the files that a flag names.
func readKeys(con Console, flag string, paths []string) (all []string, err error) {
	for _, path := range paths {
		if _, err := access.ParseKeyLine(path); err == nil {
			return nil, fmt.Errorf("%s takes a file; pipe the key into %[1]s - instead", flag)
		} else if strings.Contains(path, "\n") { // the error omits it, because it may be a private key
			return nil, fmt.Errorf("%s takes the name of a file, not its content", flag)
		}
		text, err := manifest.ReadText(path, con.In)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", flag, err)
		}
		lines, err := access.ParseKeyFile(strings.ToValidUTF8(text, "?")) // a comment may be in Latin-1, but a ConfigMap needs UTF-8
		switch {
		case strings.Contains(text, "PRIVATE KEY") || strings.Contains(text, "PuTTY-User-Key-File"):
			return nil, fmt.Errorf("%s %s: this is a private key, and nothing was written (give the public key, from its .pub file)", flag, path)
		case err != nil:
			return nil, fmt.Errorf("%s %s: %w", flag, path, err)
		case lines == nil:
			return nil, fmt.Errorf("%s %s: it holds no key", flag, path)
		}
		all = append(all, lines...)
	}
	return all, nil
}
