package connect

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/postern-dev/postern/internal/dataplane/identity"
)

// defaultKeyFiles are in ssh's order, so that both programs are signed in by the same key.
var defaultKeyFiles = []string{"id_rsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk"}

// A keyring is the user's keys: those in files, and those that the agent has at each login.
type keyring struct {
	out       *output
	files     []*keyFile
	onlyFiles bool            // they were named, so the agent's other keys are not offered
	offered   []ssh.PublicKey // at the last login
	signed    ssh.PublicKey   // the one that signed last, which may have been refused
	last      ssh.PublicKey   // the one that logged in last
	failed    []ssh.PublicKey // those that could not sign during the current login
}

// A keyFile is a key, of which only the agent may have the private part.
type keyFile struct {
	path        string
	public      ssh.PublicKey
	certificate ssh.PublicKey // or nil
	signer      ssh.Signer    // nil while it is locked or unusable
	encrypted   []byte        // set while it is locked
	unusable    error
}

var errOnlyInAgent = errors.New("its private key is not in the agent")

// loadKeys reads the named files, or else the default ones. It creates a key for a user who has none.
func loadKeys(ctx context.Context, paths []string, out *output) (*keyring, error) {
	k := &keyring{out: out, onlyFiles: len(paths) > 0}
	config, noConfig := os.UserConfigDir()
	own := filepath.Join(config, "postern", "id_ed25519")
	if home, err := os.UserHomeDir(); err == nil && !k.onlyFiles {
		for _, name := range defaultKeyFiles {
			paths = append(paths, filepath.Join(home, ".ssh", name))
		}
	}
	if noConfig == nil && !k.onlyFiles {
		paths = append(paths, own)
	}
	for _, path := range paths {
		file, err := readKeyFile(path)
		switch {
		case err == nil:
			k.files = append(k.files, file)
		case k.onlyFiles:
			return nil, err
		case !errors.Is(err, fs.ErrNotExist):
			out.say("ignoring a key: %v", err)
		}
	}
	inAgent, closeAgent := agentSigners(ctx)
	defer closeAgent()
	if len(k.files)+len(inAgent) > 0 {
		return k, nil
	}
	if noConfig != nil {
		return nil, fmt.Errorf("you have no SSH key, and none can be created (name one with -i): %w", noConfig)
	}
	created, err := identity.FromFiles([]string{own})
	if err != nil {
		return nil, fmt.Errorf("you have no SSH key, and none can be created (name one with -i): %w", err)
	}
	out.say("you had no SSH key, so %s was created", own)
	k.files = []*keyFile{{path: own, public: created.ClientKeys[0].PublicKey(), signer: created.ClientKeys[0]}}
	return k, nil
}

// readKeyFile also takes a public key, which selects one of the agent's keys.
func readKeyFile(path string) (*keyFile, error) {
	content, err := readText(path)
	if err != nil {
		return nil, err
	}
	base := strings.TrimSuffix(path, ".pub")
	file := &keyFile{path: path, public: cmp.Or(readPublicKey(path), readPublicKey(base+".pub")), unusable: errOnlyInAgent}
	signer, err := ssh.ParsePrivateKey(content)
	if locked, ok := errors.AsType[*ssh.PassphraseMissingError](err); ok {
		file.public, file.encrypted, file.unusable = cmp.Or(locked.PublicKey, file.public), content, nil
		err = fmt.Errorf("its format hides the public key (run ssh-keygen -y -f %s > %[1]s.pub)", path)
	} else if err == nil {
		file.public, file.signer, file.unusable = signer.PublicKey(), signer, nil
	} else {
		err = fmt.Errorf("this is not an SSH key in OpenSSH's format or in PEM (%w)", err)
	}
	if file.public == nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if certificate, ok := readPublicKey(base + "-cert.pub").(*ssh.Certificate); ok && sameKey(certificate.Key, file.public) {
		file.certificate = certificate
	}
	return file, nil
}

const byteOrderMark = "\ufeff"

func readText(path string) ([]byte, error) {
	content, err := os.ReadFile(path)
	return bytes.TrimSpace(bytes.TrimPrefix(content, []byte(byteOrderMark))), err
}

// readPublicKey returns nil if the file has none.
func readPublicKey(path string) ssh.PublicKey {
	content, _ := readText(path)
	key, _, _, _, _ := ssh.ParseAuthorizedKey(content)
	return key
}

func sameKey(a, b ssh.PublicKey) bool {
	return a != nil && b != nil && bytes.Equal(a.Marshal(), b.Marshal())
}

// agentSigners returns nothing if there is no agent. The signers work until done is called.
func agentSigners(ctx context.Context) (signers []ssh.Signer, done func()) {
	var conn io.ReadWriteCloser
	var err error
	if socket := os.Getenv("SSH_AUTH_SOCK"); runtime.GOOS == "windows" && (socket == "" || strings.HasPrefix(socket, `\\`)) {
		conn, err = os.OpenFile(cmp.Or(socket, `\\.\pipe\openssh-ssh-agent`), os.O_RDWR, 0) //nolint:gosec // the user names it
	} else {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", socket)
	}
	if err != nil {
		return nil, func() {}
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	// An agent that was forwarded over a lost connection never answers. Signing is not limited here, because it may wait for a touch.
	const listTimeout = 5 * time.Second
	defer time.AfterFunc(listTimeout, func() { _ = conn.Close() }).Stop()
	// With a Close method the library would read while it writes, which a named pipe does not allow.
	signers, _ = agent.NewClient(struct{ io.ReadWriter }{conn}).Signers()
	return signers, func() { stop(); _ = conn.Close() }
}

// signers returns the keys to offer. The one that logged in last comes first, because the name me takes the first.
func (k *keyring) signers(ctx context.Context) (signers []ssh.Signer, done func()) {
	inAgent, done := agentSigners(ctx)
	k.offered = nil
	offer := func(public ssh.PublicKey, signer ssh.Signer, file *keyFile) {
		isSame := func(other ssh.PublicKey) bool { return sameKey(other, public) }
		if public == nil || slices.ContainsFunc(k.offered, isSame) || slices.ContainsFunc(k.failed, isSame) {
			return
		}
		k.offered = append(k.offered, public)
		at := len(signers)
		if sameKey(public, k.last) {
			at = 0
		}
		signers = slices.Insert(signers, at, ssh.Signer(offeredKey{k, public, signer, file}))
	}
	// As in ssh, the order is: the files' keys that the agent has, the agent's others, and the other files.
	for _, file := range k.files {
		for _, signer := range inAgent {
			if sameKey(underlyingKey(signer.PublicKey()), file.public) {
				offer(signer.PublicKey(), signer, nil)
			}
			if sameKey(signer.PublicKey(), file.public) {
				offer(file.certificate, signer, nil)
			}
		}
	}
	if !k.onlyFiles {
		for _, signer := range inAgent {
			offer(signer.PublicKey(), signer, nil)
		}
	}
	for _, file := range k.files {
		if file.unusable == nil {
			offer(file.public, file.signer, file)
			offer(file.certificate, file.signer, file)
		}
	}
	return signers, done
}

// underlyingKey returns the key inside a certificate, or the key itself. The agent's keys are opaque until they are parsed.
func underlyingKey(key ssh.PublicKey) ssh.PublicKey {
	parsed, _ := ssh.ParsePublicKey(key.Marshal())
	if certificate, ok := parsed.(*ssh.Certificate); ok {
		return certificate.Key
	}
	return key
}

// An offeredKey signs only once the gateway has accepted its public part, so no other key's passphrase is asked for.
type offeredKey struct {
	ring   *keyring
	public ssh.PublicKey
	signer ssh.Signer // nil if file is locked
	file   *keyFile
}

// A lockedError means that the gateway would accept a key that needs its passphrase.
type lockedError struct{ file *keyFile }

func (e lockedError) Error() string { return e.file.path + " needs its passphrase" }

// A signError means that the agent did not sign, as for a security key that is not plugged in.
type signError struct {
	key   ssh.PublicKey
	cause error
}

func (e signError) Error() string {
	return fmt.Sprintf("sign with %s: %v", ssh.FingerprintSHA256(e.key), e.cause)
}

func (o offeredKey) PublicKey() ssh.PublicKey { return o.public }

func (o offeredKey) Sign(random io.Reader, data []byte) (*ssh.Signature, error) {
	return o.SignWithAlgorithm(random, data, "")
}

func (o offeredKey) SignWithAlgorithm(random io.Reader, data []byte, algorithm string) (*ssh.Signature, error) {
	signer, unlocked := o.signer.(ssh.AlgorithmSigner) // all of the library's signers are
	if !unlocked {
		return nil, lockedError{o.file}
	}
	signature, err := signer.SignWithAlgorithm(random, data, algorithm)
	if err != nil {
		return nil, refusedError{signError{o.public, err}}
	}
	o.ring.signed = o.public
	return signature, nil
}

// unlock asks for a key's passphrase, if it may. Without the right one, the key is not offered again.
func (k *keyring) unlock(ctx context.Context, file *keyFile, mayAsk bool) error {
	const tries = 3
	file.unusable = errors.New("it needs its passphrase (add it to the agent with ssh-add)")
	for try := 0; mayAsk && try < tries; try++ {
		passphrase, err := prompt(ctx, "Enter the passphrase for "+file.path+": ", true)
		if err != nil || passphrase == "" {
			break
		}
		if signer, err := ssh.ParsePrivateKeyWithPassphrase(file.encrypted, []byte(passphrase)); err == nil {
			file.signer, file.unusable = signer, nil
			return nil
		}
	}
	k.out.say("not using %s: %v", file.path, file.unusable)
	return ctx.Err()
}

// describe lists the keys of the last login, as an admin needs them, and the files that could not be used.
func (k *keyring) describe() string {
	var text strings.Builder
	for _, key := range k.offered {
		if sameKey(underlyingKey(key), key) {
			fmt.Fprintf(&text, "  %s\n", identity.PublicLine(key))
		}
	}
	for _, file := range k.files {
		if file.unusable != nil && !slices.ContainsFunc(k.offered, func(key ssh.PublicKey) bool { return sameKey(key, file.public) }) {
			fmt.Fprintf(&text, "  %s was not tried: %v\n", file.path, file.unusable)
		}
	}
	return text.String()
}
