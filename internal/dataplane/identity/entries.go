package identity

import (
	"bytes"

	"golang.org/x/crypto/ssh"
)

// An EntryError is a stored key that cannot be read.
type EntryError struct {
	Entry string
	Cause error
}

func (e EntryError) Error() string { return e.Entry + ": " + e.Cause.Error() }

// FromEntries reads the keys in a Secret's data, and adds to it those that are
// missing. It never replaces one.
func FromEntries(data map[string][]byte) (id Identity, filled bool, err error) {
	for _, entry := range []struct {
		name, keyType string
		host          bool
	}{
		{"host_ed25519", ssh.KeyAlgoED25519, true},
		{"host_ecdsa", ssh.KeyAlgoECDSA256, true},
		{"client_ed25519", ssh.KeyAlgoED25519, false},
	} {
		if len(bytes.TrimSpace(data[entry.name])) == 0 {
			data[entry.name], err = Generate(entry.keyType)
			if err != nil {
				return id, false, err
			}
			filled = true
		}
		switch key, err := Parse(data[entry.name]); {
		case err != nil:
			return id, false, EntryError{entry.name, err}
		case !entry.host:
			id.ClientKeys = append(id.ClientKeys, key)
		case !id.hasHostKey(key.PublicKey().Type()):
			id.HostKeys = append(id.HostKeys, key)
			if id.Secret == nil {
				id.Secret = secretOf(data[entry.name])
			}
		}
	}
	return id, filled, nil
}
