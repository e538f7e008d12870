package access

import (
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"golang.org/x/crypto/ssh"
)

// A blockParser reads the decoded body of a key that is written over several lines.
type blockParser func(body []byte) (ssh.PublicKey, error)

// blockParsers are indexed by the label that follows BEGIN.
var blockParsers = map[string]blockParser{
	"SSH2 PUBLIC KEY": ssh.ParsePublicKey, // RFC 4716
	"PUBLIC KEY":      fromDER(x509.ParsePKIXPublicKey),
	"RSA PUBLIC KEY":  fromDER(x509.ParsePKCS1PublicKey),
}

func fromDER[Key any](parse func([]byte) (Key, error)) blockParser {
	return func(der []byte) (ssh.PublicKey, error) {
		key, err := parse(der)
		if err != nil {
			return nil, err
		}
		return ssh.NewPublicKey(key)
	}
}

var blockMarker = regexp.MustCompile(`^-+ ?(BEGIN|END) ([A-Z0-9 ]*?) ?-+$`)

// ParseKeyFile returns the public keys in a file as lines of authorized_keys. The file may mix such
// lines with keys in the formats of RFC 4716 and PEM. Its errors never quote the file.
func ParseKeyFile(text string) ([]string, error) {
	lines := splitLines(text)
	for start, line := range lines {
		marker := blockMarker.FindStringSubmatch(line)
		if marker == nil && blockStart.MatchString(line) && strings.Contains(line, "PUBLIC") {
			return nil, fmt.Errorf("line %d: the public key's BEGIN line is damaged (were its lines joined? Export it again)", start+1)
		}
		if marker == nil || marker[1] != "BEGIN" || blockParsers[marker[2]] == nil {
			continue
		}
		keyLine, length, err := convertBlock(lines[start+1:], blockParsers[marker[2]])
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", start+1, err)
		}
		// The block's other lines become empty, so that later errors have the right line numbers.
		lines[start] = keyLine
		clear(lines[start+1:][:length])
	}
	return ParseKeyLines(strings.Join(lines, "\n"))
}

// convertBlock reads the lines that follow BEGIN. length is how many belong to the block.
func convertBlock(lines []string, parse blockParser) (keyLine string, length int, err error) {
	var body strings.Builder
	var header, comment string
	for i, line := range lines {
		switch marker := blockMarker.FindStringSubmatch(line); {
		case marker != nil && marker[1] == "BEGIN":
			return "", 0, errNoEndLine
		case marker != nil:
			keyLine, err = keyLineOf(body.String(), comment, parse)
			return keyLine, i + 1, err
		case line == "":
		case header == "" && !strings.Contains(line, ":"):
			body.WriteString(line)
		case strings.HasSuffix(line, `\`): // the header continues on the next line
			header += strings.TrimSuffix(line, `\`)
		default:
			tag, value, _ := strings.Cut(header+line, ":")
			if strings.EqualFold(tag, "Comment") {
				comment = strings.Trim(value, "\" \t")
			}
			header = ""
		}
	}
	return "", 0, errNoEndLine
}

var (
	errNoEndLine    = errors.New("the public key has no END line (was it cut?)")
	errDamagedBlock = errors.New("the public key is damaged, or of a type that SSH does not use (export it again)")
)

func keyLineOf(encoded, comment string, parse blockParser) (string, error) {
	body, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return "", errDamagedBlock
	}
	public, err := parse(body)
	if err != nil {
		return "", errDamagedBlock
	}
	key := strings.TrimSpace(string(ssh.MarshalAuthorizedKey(public)))
	return strings.TrimSpace(key + " " + comment), nil
}
