package access

import (
	"bytes"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
)

// FingerprintsOf returns the distinct fingerprints of the keys in text that someone has found or copied: public keys in the formats of
// ParseKeyFile, certificates, private keys, and the output of ssh-keygen -l. A certificate stands for the key inside it. Weak keys and
// unknown options are accepted. Its errors never quote the text.
func FingerprintsOf(text string) ([]string, error) {
	var all []string
	lines := splitLines(text)
	for i := 0; i < len(lines); i++ {
		if lines[i] == "" || lines[i][0] == '#' {
			continue
		}
		found, length, err := fingerprintsAt(lines[i:])
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", i+1, err)
		}
		for _, fingerprint := range found {
			if !slices.Contains(all, fingerprint) {
				all = append(all, fingerprint)
			}
		}
		i += length - 1
	}
	return all, nil
}

// fingerprintsAt reads the key that starts at the first line. length is how many lines it has.
func fingerprintsAt(lines []string) (found []string, length int, err error) {
	marker := blockMarker.FindStringSubmatch(lines[0])
	switch {
	case strings.HasPrefix(lines[0], "PuTTY-User-Key-File"):
		return fingerprintOfPuTTY(lines)
	case marker == nil || marker[1] != "BEGIN":
		found, err = fingerprintsOnLine(lines[0])
		return found, 1, err
	}
	end := slices.IndexFunc(lines, blockEnd.MatchString)
	if end < 0 {
		return nil, 0, errors.New("the key has no END line (was it cut?)")
	}
	switch label := marker[2]; {
	case blockParsers[label] != nil:
		keyLine, _, err := convertBlock(lines[1:], blockParsers[label])
		if err != nil {
			return nil, 0, err
		}
		found, err = fingerprintsOnLine(keyLine)
		return found, end + 1, err
	case strings.HasSuffix(label, "PRIVATE KEY"):
		public, err := publicHalf(slices.DeleteFunc(slices.Clone(lines[:end+1]), func(line string) bool { return line == "" }))
		if err != nil {
			return nil, 0, err
		}
		return []string{ssh.FingerprintSHA256(underlying(public))}, end + 1, nil
	case label == "EC PARAMETERS": // openssl writes them before the key
		return nil, end + 1, nil
	}
	return nil, 0, errors.New("this is not an SSH key (give a public key, a private key or an SSH certificate)")
}

var md5Fingerprint = regexp.MustCompile(`([0-9a-fA-F]{2}:){15}[0-9a-fA-F]{2}`)

func fingerprintsOnLine(line string) ([]string, error) {
	if public, _, _, _, err := ssh.ParseAuthorizedKey([]byte(line)); err == nil { // its comment may name another key
		return []string{ssh.FingerprintSHA256(underlying(public))}, nil
	}
	switch found := fingerprintsIn(line); {
	case blockStart.MatchString(line):
		return nil, errors.New("the key's BEGIN line is damaged (were its lines joined?)")
	case found != nil:
		return found, nil
	case md5Fingerprint.MatchString(line):
		return nil, errors.New("this is an MD5 fingerprint (give the SHA256 one, from ssh-keygen -l -E sha256, or the key itself)")
	case fingerprintInText.MatchString(line):
		return nil, errors.New("the fingerprint is damaged (expected 43 characters after SHA256:, as ssh-keygen -l prints it)")
	}
	return nil, errors.New("not a key, a certificate or a SHA256: fingerprint (was it cut or wrapped?)")
}

var errDamagedPrivateKey = errors.New("the private key is damaged, or of a type that SSH does not use (give its public key instead)")

// publicHalf needs no passphrase for OpenSSH's own format, which stores the public key unencrypted.
func publicHalf(lines []string) (ssh.PublicKey, error) {
	text := []byte(strings.Join(lines, "\n") + "\n")
	block, _ := pem.Decode(text)
	if block == nil {
		return nil, errDamagedPrivateKey
	}
	// The ssh package cannot read the private half of a security key, so the envelope is read here.
	if body, isOpenSSH := bytes.CutPrefix(block.Bytes, []byte("openssh-key-v1\x00")); isOpenSSH {
		var envelope struct {
			Cipher, KDF, KDFOptions string
			Keys                    uint32
			Public                  []byte
			Rest                    []byte `ssh:"rest"`
		}
		if ssh.Unmarshal(body, &envelope) == nil {
			if public, err := ssh.ParsePublicKey(envelope.Public); err == nil {
				return public, nil
			}
		}
		return nil, errDamagedPrivateKey
	}
	signer, err := ssh.ParsePrivateKey(text)
	switch {
	case err == nil:
		return signer.PublicKey(), nil
	case errors.As(err, new(*ssh.PassphraseMissingError)) || strings.Contains(block.Type, "ENCRYPTED"):
		return nil, errors.New("the private key is encrypted in a format that hides its public key (ssh-keygen -y -f FILE prints that)")
	}
	return nil, errDamagedPrivateKey
}

// fingerprintOfPuTTY reads a .ppk file, which stores the public key unencrypted.
func fingerprintOfPuTTY(lines []string) (found []string, length int, err error) {
	header := func(name string) int {
		return slices.IndexFunc(lines, func(line string) bool { return strings.HasPrefix(line, name+":") })
	}
	public, private, last := header("Public-Lines"), header("Private-Lines"), header("Private-MAC")
	if public < 0 || private < public || last < private {
		return nil, 0, errDamagedPrivateKey
	}
	encoded := slices.DeleteFunc(slices.Clone(lines[public:private]), puttyHeader.MatchString)
	if found = fingerprintsIn(strings.Join(encoded, "")); found == nil {
		return nil, 0, errDamagedPrivateKey
	}
	return found, last + 1, nil
}
