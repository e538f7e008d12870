package access

import (
	"crypto/rsa"
	"encoding/base64"
	"errors"
	"fmt"
	"iter"
	"regexp"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/policy/yamltree"
)

const minRSABits = 2048

// A Key is one line of authorized_keys. A login with it gets only that line's options and groups.
type Key struct {
	ConfigMap   string
	Line        int
	User        string
	Groups      []string
	Fingerprint string
	// Pinned marks a pin of a peer ConfigMap. It admits the site that the gateway has dialled, and no client.
	Pinned bool
	keyOptions
}

type keyID struct {
	user, fingerprint string
	authority         bool
}

func (k *Key) id() keyID { return keyID{k.User, k.Fingerprint, k.Authority} }

// SameAs reports whether two lines have the same key and options.
func (k *Key) SameAs(other *Key) bool {
	return k.id() == other.id() && k.optionText == other.optionText
}

var (
	puttyHeader = regexp.MustCompile(`^(Public-Lines|Private-Lines|Encryption|Comment|Key-Derivation|Argon2-\w+|Private-MAC):`)
	base64Alone = regexp.MustCompile(`^[A-Za-z0-9+/=]+$`)
	blockStart  = regexp.MustCompile(`^(-+ ?BEGIN |PuTTY-User-Key-File)`)
	blockEnd    = regexp.MustCompile(`^-+ ?END `)
)

// splitLines accepts any line ending, and trims each line.
func splitLines(text string) []string {
	lines := strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), "\n")
	for i, line := range lines {
		lines[i] = strings.TrimSpace(strings.TrimPrefix(line, "\ufeff"))
	}
	return lines
}

// keyLines yields the lines that are neither empty nor comments, with their numbers. For a pasted multi-line key it yields only
// the first line, so that one mistake gives one message.
func keyLines(text string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		inBlock := false
		for i, line := range splitLines(text) {
			if line == "" || line[0] == '#' {
				continue
			}
			if inBlock && (base64Alone.MatchString(line) || puttyHeader.MatchString(line) || blockEnd.MatchString(line)) {
				continue
			}
			inBlock = blockStart.MatchString(line)
			if !yield(i+1, line) {
				return
			}
		}
	}
}

// ParseKeyLines reads public keys in OpenSSH's format, and fails at the first bad line.
func ParseKeyLines(text string) (lines []string, err error) {
	for number, line := range keyLines(text) {
		if _, err := ParseKeyLine(line); err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
		lines = append(lines, line)
	}
	return lines, nil
}

// ParseKeyLine reads one line in OpenSSH's format. Its errors never quote the
// line, which may be a secret.
func ParseKeyLine(line string) (*Key, error) {
	public, _, options, _, err := ssh.ParseAuthorizedKey([]byte(line))
	if err != nil {
		return nil, explainKeyLine(line)
	}
	if _, isCert := public.(*ssh.Certificate); isCert {
		return nil, errors.New("this is a certificate (list its CA's public key, with the cert-authority option)")
	}
	if err := checkStrength(public); err != nil {
		return nil, err
	}
	key := &Key{Fingerprint: ssh.FingerprintSHA256(public)}
	key.keyOptions, err = parseKeyOptions(options)
	return key, err
}

func explainKeyLine(line string) error {
	switch pasted := yamltree.PasteHint(line); {
	case strings.HasPrefix(line, "PuTTY-User-Key-File"):
		return errors.New("this is a PuTTY private key: treat it as leaked, make a new one, and paste the output of puttygen -L KEY.ppk")
	case strings.Contains(line, "PRIVATE KEY"):
		return errors.New("this is a private key: treat it as leaked, make a new one, and paste the public key from its .pub file")
	case strings.Contains(line, "BEGIN SSH2 PUBLIC KEY"):
		return errors.New("this is a public key in PuTTY's (RFC 4716) format " +
			"(add it with postern grant --key, or convert it with ssh-keygen -i -f FILE)")
	case strings.Contains(line, "BEGIN PUBLIC KEY") || strings.Contains(line, "BEGIN RSA PUBLIC KEY"):
		return errors.New("this is a public key in PEM format (add it with postern grant --key, which converts it)")
	case strings.Contains(line, "BEGIN CERTIFICATE"):
		return errors.New("this is an X.509 certificate (openssl x509 -pubkey -noout prints its key, which postern grant --key takes)")
	case strings.HasPrefix(line, "SHA256:"):
		return errors.New("this is a fingerprint (paste the public key itself)")
	case pasted != "":
		return fmt.Errorf("not a public key (%s)", pasted)
	default:
		return errors.New("not a public key (expected one line such as ssh-ed25519 AAAA... comment; was it cut or wrapped?)")
	}
}

func checkStrength(public ssh.PublicKey) error {
	if public.Type() == "ssh-dss" {
		return errors.New("DSA keys are too weak (make a new key with ssh-keygen -t ed25519)")
	}
	if plain, ok := public.(ssh.CryptoPublicKey); ok {
		if key, ok := plain.CryptoPublicKey().(*rsa.PublicKey); ok && key.N.BitLen() < minRSABits {
			return fmt.Errorf("an RSA key of %d bits is too weak (use at least %d, or ssh-keygen -t ed25519)", key.N.BitLen(), minRSABits)
		}
	}
	return nil
}

var (
	fingerprintInText = regexp.MustCompile(`(?i:SHA256):([A-Za-z0-9+/]+)`)
	keyBlobInText     = regexp.MustCompile(`AAAA[A-Za-z0-9+/]+=*`)
)

// fingerprintsIn finds the fingerprints in text, and those of its public keys.
func fingerprintsIn(text string) []string {
	var found []string
	for _, match := range fingerprintInText.FindAllStringSubmatch(text, -1) {
		if sum, err := base64.RawStdEncoding.DecodeString(match[1]); err == nil && len(sum) == 32 {
			found = append(found, "SHA256:"+base64.RawStdEncoding.EncodeToString(sum))
		}
	}
	for _, encoded := range keyBlobInText.FindAllString(text, -1) {
		blob, _ := base64.StdEncoding.DecodeString(encoded)
		if public, err := ssh.ParsePublicKey(blob); err == nil {
			found = append(found, ssh.FingerprintSHA256(underlying(public)))
		}
	}
	return found
}

// fingerprintsListed is like fingerprintsIn, but skips comment lines.
func fingerprintsListed(text string) []string {
	var found []string
	for _, line := range keyLines(text) {
		found = append(found, fingerprintsIn(line)...)
	}
	return found
}

// underlying returns the key inside a certificate, or the key itself.
func underlying(public ssh.PublicKey) ssh.PublicKey {
	if cert, ok := public.(*ssh.Certificate); ok {
		return cert.Key
	}
	return public
}
