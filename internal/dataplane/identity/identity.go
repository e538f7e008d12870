// Package identity creates and reads the gateway's own keys. It imports nothing of Kubernetes.
package identity

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
)

// An Identity is the keys with which the gateway authenticates to clients and to peers.
type Identity struct {
	HostKeys   []ssh.Signer // at most one of each type
	ClientKeys []ssh.Signer
	// Secret is the private part of the first host key, from which further keys are derived.
	Secret []byte
}

// FromFiles uses each file as both a host key and a client key, and creates those
// that are missing. Of two keys of one type, the first is the host key.
func FromFiles(paths []string) (Identity, error) {
	var id Identity
	for _, path := range paths {
		content, err := readOrCreate(path)
		if err != nil {
			return Identity{}, fmt.Errorf("identity: %w", err)
		}
		key, err := Parse(content)
		if err != nil {
			return Identity{}, fmt.Errorf("identity %s: %w", path, err)
		}
		if id.Secret == nil {
			id.Secret = secretOf(content)
		}
		id.ClientKeys = append(id.ClientKeys, key)
		if !id.hasHostKey(key.PublicKey().Type()) {
			id.HostKeys = append(id.HostKeys, key)
		}
	}
	// Older Java clients do not support ed25519.
	if id.Secret != nil && !id.hasHostKey(ssh.KeyAlgoECDSA256) {
		key, err := deriveECDSA(id.Secret)
		if err != nil {
			return Identity{}, err
		}
		id.HostKeys = append(id.HostKeys, key)
	}
	return id, nil
}

// PublicLine returns a key in the format of authorized_keys.
func PublicLine(key ssh.PublicKey) string {
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key)))
}

// PublicLines is PublicLine for each of keys.
func PublicLines(keys []ssh.Signer) (lines []string) {
	for _, key := range keys {
		lines = append(lines, PublicLine(key.PublicKey()))
	}
	return lines
}

func (id Identity) hasHostKey(keyType string) bool {
	return slices.ContainsFunc(id.HostKeys, func(key ssh.Signer) bool { return key.PublicKey().Type() == keyType })
}

// secretOf returns the private part of a key, whatever the format of its file.
func secretOf(content []byte) []byte {
	switch key, _ := ssh.ParseRawPrivateKey(content); key := key.(type) {
	case *ed25519.PrivateKey:
		return key.Seed()
	case ed25519.PrivateKey:
		return key.Seed()
	case *rsa.PrivateKey:
		return key.D.Bytes()
	case *ecdsa.PrivateKey:
		secret, _ := key.Bytes()
		return secret
	}
	return nil
}

// deriveECDSA gives the same key for the same seed, so it needs no file of its
// own. Clients pin the result: this derivation must never change.
func deriveECDSA(seed []byte) (ssh.Signer, error) {
	for attempt := 0; ; attempt++ {
		scalar, err := hkdf.Key(sha256.New, seed, nil, fmt.Sprintf("postern ecdsa host key %d", attempt), 32)
		if err != nil {
			return nil, err
		}
		if key, err := ecdsa.ParseRawPrivateKey(elliptic.P256(), scalar); err == nil {
			return ssh.NewSignerFromKey(key)
		}
	}
}

// Parse reads a private key.
func Parse(content []byte) (ssh.Signer, error) {
	key, err := ssh.ParsePrivateKey(content)
	if _, locked := errors.AsType[*ssh.PassphraseMissingError](err); locked {
		return nil, errors.New("the key has a passphrase (remove it with ssh-keygen -p)")
	} else if err != nil {
		return nil, fmt.Errorf("not a private key in OpenSSH's format: %w", err)
	}
	if signer, ok := key.(ssh.AlgorithmSigner); ok && key.PublicKey().Type() == ssh.KeyAlgoRSA {
		return ssh.NewSignerWithAlgorithms(signer, []string{ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256})
	}
	return key, nil
}

// Generate returns a new private key in OpenSSH's format: ECDSA if keyType is
// ssh.KeyAlgoECDSA256, else ed25519.
func Generate(keyType string) ([]byte, error) {
	var key crypto.PrivateKey
	var err error
	if keyType == ssh.KeyAlgoECDSA256 {
		key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	} else {
		_, key, err = ed25519.GenerateKey(rand.Reader)
	}
	if err != nil {
		return nil, err
	}
	block, err := ssh.MarshalPrivateKey(key, "postern")
	if err != nil {
		return nil, err
	}
	return pem.EncodeToMemory(block), nil
}

func readOrCreate(path string) ([]byte, error) {
	if content, err := os.ReadFile(path); !errors.Is(err, fs.ErrNotExist) {
		return content, err
	}
	content, err := Generate(ssh.KeyAlgoED25519)
	if err != nil {
		return nil, err
	}
	if err := createAtomically(path, content); errors.Is(err, fs.ErrExist) {
		return os.ReadFile(path) // another gateway created it first
	} else if err != nil {
		return nil, err
	}
	key, err := Parse(content)
	if err != nil {
		return nil, err
	}
	return content, os.WriteFile(path+".pub", ssh.MarshalAuthorizedKey(key.PublicKey()), 0o644) //nolint:gosec // it is public
}

// createAtomically never replaces a file, and never lets a partly written one be seen.
func createAtomically(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	draft, err := os.CreateTemp(filepath.Dir(path), ".identity")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(draft.Name()) }()
	_, err = draft.Write(content)
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return os.Link(draft.Name(), path)
}
