package connect

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/postern-dev/postern/internal/dataplane/identity"
	"github.com/postern-dev/postern/internal/dataplane/sshclient"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/printable"
)

// hostKeys checks one gateway's host key against files in the format of known_hosts.
type hostKeys struct {
	address string
	files   []string      // a new key is added to the first
	trusted ssh.PublicKey // the key that was accepted last, or nil. Once there is one, the user is asked about no other.
}

func newHostKeys(file string, gateway address.Address) (*hostKeys, error) {
	if file != "" {
		return &hostKeys{address: gateway.String(), files: []string{file}}, nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return nil, fmt.Errorf("cannot find known_hosts (name it with --known-hosts): %w", err)
	}
	system := "/etc"
	if runtime.GOOS == "windows" {
		system = os.Getenv("ProgramData")
	}
	files := []string{filepath.Join(home, ".ssh", "known_hosts"), filepath.Join(system, "ssh", "ssh_known_hosts")}
	return &hostKeys{address: gateway.String(), files: files}, nil
}

// An unknownHostError means that no file has a key for the gateway.
type unknownHostError struct{ key ssh.PublicKey }

func (unknownHostError) Error() string { return "the host key is unknown" }

// configure sets up the check for one handshake. The files are read each time, so that a reconnect follows a rotation of keys.
func (h *hostKeys) configure(conf *ssh.ClientConfig) error {
	check, err := knownhosts.New(slices.DeleteFunc(slices.Clone(h.files), func(path string) bool {
		_, err := os.Stat(path)
		return errors.Is(err, fs.ErrNotExist)
	})...)
	if err != nil {
		return err
	}
	known := h.knownKeys(check)
	conf.HostKeyAlgorithms = sshclient.HostKeyAlgorithms(func(keyType string) bool {
		return slices.ContainsFunc(known, func(k knownhosts.KnownKey) bool { return k.Key.Type() == keyType })
	})
	trusted, first := h.trusted, ssh.PublicKey(nil)
	conf.HostKeyCallback = func(_ string, _ net.Addr, key ssh.PublicKey) error {
		if first != nil { // a later key exchange, which may run during another handshake
			return ssh.FixedHostKey(first)("", nil, key)
		}
		revoked, isRevoked := errors.AsType[*knownhosts.RevokedError](check(h.address, &net.TCPAddr{}, key))
		switch {
		case isRevoked:
			return finalError{fmt.Errorf("the host key of %s, %s, is revoked at %s:%d. Tell the gateway's admin",
				h.address, ssh.FingerprintSHA256(key), revoked.Revoked.Filename, revoked.Revoked.Line)}
		case slices.ContainsFunc(known, func(k knownhosts.KnownKey) bool { return sameKey(k.Key, key) }),
			len(known) == 0 && sameKey(trusted, key):
			first, h.trusted = key, key
			return nil
		case len(known) == 0 && trusted == nil:
			return unknownHostError{key}
		}
		return finalError{h.changed(key, known)}
	}
	return nil
}

// knownKeys returns the gateway's keys, which the library reveals only in the error for another key. It leaves out
// the authorities: a gateway has no host certificate, so they say nothing about its key.
func (h *hostKeys) knownKeys(check ssh.HostKeyCallback) []knownhosts.KnownKey {
	other, _ := ssh.NewPublicKey(make(ed25519.PublicKey, ed25519.PublicKeySize))
	mismatch, ok := errors.AsType[*knownhosts.KeyError](check(h.address, &net.TCPAddr{}, other))
	if !ok {
		return nil
	}
	return slices.DeleteFunc(mismatch.Want, func(k knownhosts.KnownKey) bool {
		content, _ := os.ReadFile(k.Filename)
		lines := strings.Split(string(content), "\n")
		return k.Line > len(lines) || strings.HasPrefix(strings.TrimSpace(lines[k.Line-1]), "@cert-authority")
	})
}

func (h *hostKeys) changed(key ssh.PublicKey, known []knownhosts.KnownKey) error {
	var was string
	remedy := "connect again"
	if len(known) == 0 {
		was = "it was " + ssh.FingerprintSHA256(h.trusted)
	} else {
		old := known[max(0, slices.IndexFunc(known, func(k knownhosts.KnownKey) bool { return k.Key.Type() == key.Type() }))]
		was = fmt.Sprintf("%s:%d has %s", old.Filename, old.Line, ssh.FingerprintSHA256(old.Key))
		remedy = fmt.Sprintf("remove the old key, and connect again:\nssh-keygen -R %s -f %s",
			printable.ShellWord(knownhosts.Normalize(h.address)), printable.ShellWord(old.Filename))
	}
	return fmt.Errorf("the host key of %s has changed: it is %s, and %s.\n"+
		"Somebody may be posing as the gateway. Ask its admin for the fingerprint, which postern identity prints.\nIf that is the new one, %s",
		h.address, ssh.FingerprintSHA256(key), was, remedy)
}

// confirm asks the user whether to trust a key, and then adds it to their file.
func (h *hostKeys) confirm(ctx context.Context, key ssh.PublicKey, out *output) error {
	fingerprint := ssh.FingerprintSHA256(key)
	content, _ := os.ReadFile(h.files[0])
	unknown := fmt.Sprintf("%s is not in %s", knownhosts.Normalize(h.address), h.files[0])
	if bytes.HasPrefix(content, []byte(byteOrderMark)) {
		unknown += ", whose first line is ignored because it starts with a byte order mark"
	}
	answer, err := prompt(ctx, fmt.Sprintf("%s.\nIts %s host key is %s.\nCompare that with the fingerprint from the gateway's admin. "+
		"Trust it (yes/no/fingerprint)? ", unknown, key.Type(), fingerprint), false)
	if errors.Is(err, errNoTerminal) {
		return fmt.Errorf("%s, and there is no terminal to ask on.\nIts host key is %s. If the gateway's admin confirms that, add this line:\n%s",
			unknown, fingerprint, knownhosts.Line([]string{h.address}, key))
	}
	if answer = strings.TrimSpace(answer); !strings.EqualFold(answer, "yes") && answer != fingerprint {
		return errors.New("the host key was not trusted: the answer was neither yes nor its fingerprint")
	}
	h.trusted = key
	if err := h.add(key, content); err != nil {
		out.say("the host key is trusted for this run only: %v", err)
	}
	return nil
}

// add appends a key to the file that has the given content. It hashes the name if the file has hashed ones.
func (h *hostKeys) add(key ssh.PublicKey, content []byte) error {
	name := knownhosts.Normalize(h.address)
	if bytes.Contains(content, []byte("|1|")) {
		name = knownhosts.HashHostname(name)
	}
	line := name + " " + identity.PublicLine(key) + "\n"
	if len(content) > 0 && !bytes.HasSuffix(content, []byte("\n")) {
		line = "\n" + line
	}
	if err := os.MkdirAll(filepath.Dir(h.files[0]), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(h.files[0], os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(line)
	return errors.Join(err, file.Close())
}
