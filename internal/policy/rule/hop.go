package rule

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/spelling"
)

var defaultPorts = map[Scheme]string{SSH: "22", SOCKS5: "1080", HTTP: "80", WS: "80", WSS: "443"}

// defaultWebSocketPath is where a gateway accepts WebSockets.
const defaultWebSocketPath = "/ssh"

// parseHop never quotes the hop in an error: it may hold a password.
func parseHop(text string, options *Options) (Hop, error) {
	scheme, _, _ := strings.Cut(strings.ToLower(text), ":")
	hop := Hop{Scheme: Scheme(scheme)}
	if scheme == "cmd" || scheme == "nc" {
		return hop, fmt.Errorf("a %s: hop would run a command, which postern never does", scheme)
	}
	u, err := url.Parse(text)
	if defaultPorts[hop.Scheme] == "" || err != nil || u.Hostname() == "" || u.Fragment != "" || !hop.takesPath(u) {
		return hop, errors.New("a hop is ssh://USER@HOST:PORT?host_key=SHA256:..., socks5://HOST:PORT, http://HOST:PORT or wss://HOST/PATH")
	}
	if hop.IsWebSocket() {
		hop.Path = u.Path
		if u.Path == "" || u.Path == "/" {
			hop.Path = defaultWebSocketPath
		}
	}
	port, err := address.Port(cmp.Or(u.Port(), defaultPorts[hop.Scheme]))
	if err != nil {
		return hop, err
	}
	hop.Address, err = address.TCP(u.Hostname(), uint32(port))
	if err != nil || hop.Address.Host == "" {
		return hop, cmp.Or(err, errors.New("the hop has no host"))
	}
	hop.User = u.User.Username()
	hop.Password, _ = u.User.Password()

	switch {
	case hop.Scheme != SSH && u.RawQuery != "":
		return hop, fmt.Errorf("a %s hop takes no parameters", scheme)
	case hop.Scheme != SSH:
		return hop, nil
	case hop.User == "":
		return hop, fmt.Errorf("the hop has no user (write ssh://USER@%s)", hop.Address)
	case hop.Password != "":
		return hop, errors.New("an ssh hop logs in with the gateway's key, not a password")
	}
	hop.Pins, err = parsePins(u.RawQuery, options)
	return hop, err
}

// takesPath refuses an @ in a WebSocket's path. It comes from a password with an unescaped slash, and the path is logged.
func (h Hop) takesPath(u *url.URL) bool {
	return strings.Trim(u.Path, "/") == "" || h.IsWebSocket() && !strings.Contains(u.Path, "@")
}

// ParseWebSocket reads a ws:// or wss:// hop. An error never quotes it.
func ParseWebSocket(text string) (Hop, error) {
	if scheme, _, _ := strings.Cut(strings.ToLower(text), ":"); !(Hop{Scheme: Scheme(scheme)}).IsWebSocket() {
		return Hop{}, errors.New("a WebSocket's URL starts with wss:// or ws://")
	}
	return parseHop(text, nil)
}

func parsePins(query string, options *Options) ([]string, error) {
	var pins, hubPins []string
	advice := "add ?host_key=SHA256:..., the fingerprint of the peer's host key"
	err := eachParameter(query, []string{"host_key", "identity_file", "target_hub"}, func(name, value string) error {
		switch name {
		case "host_key":
			pin, err := ParsePin(value)
			pins = append(pins, pin)
			return err
		case "target_hub":
			hubPins, advice = options.HubPins[value], fmt.Sprintf("give the gateway --host-key %.80s=SHA256:...", value)
		case "identity_file":
			if !slices.Contains(options.IdentityFiles, value) {
				return fmt.Errorf("identity_file %q is not one of the gateway's --identity files", value)
			}
		}
		return nil
	})
	if pins == nil {
		pins = slices.Clone(hubPins)
	}
	if err == nil && pins == nil && !options.AcceptAnyHostKey {
		err = fmt.Errorf("the hop's host key is not pinned (%s)", advice)
	}
	slices.Sort(pins)
	return slices.Compact(pins), err
}

// ParsePin reads the fingerprint of a host key.
func ParsePin(text string) (string, error) {
	encoded, _ := address.CutScheme(text, "SHA256:")
	sum, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(encoded, "="))
	if err != nil || len(sum) != 32 || encoded == text {
		return "", fmt.Errorf("host key %.80q is not a SHA256: fingerprint, as ssh-keygen -lf prints it", text)
	}
	return "SHA256:" + base64.RawStdEncoding.EncodeToString(sum), nil
}

// eachParameter differs from url.ParseQuery in that it does not turn + into a space, because people paste fingerprints unescaped.
func eachParameter(query string, known []string, read func(name, value string) error) error {
	for parameter := range strings.FieldsFuncSeq(query, func(r rune) bool { return r == '&' }) {
		name, escaped, _ := strings.Cut(parameter, "=")
		if !slices.Contains(known, name) {
			return fmt.Errorf("unknown parameter %.40q (%s)", name, spelling.Suggest(name, known))
		}
		value, err := url.PathUnescape(escaped)
		if err == nil {
			err = read(name, value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func parseSSHListener(text string) (address.Address, error) {
	rest, ok := address.CutScheme(text, "ssh://")
	if !ok {
		return address.Address{}, fmt.Errorf(`%q is not ssh://ADDRESS, which is all that goes with proxy: ["-"]`, text)
	}
	// ferry's parameters are accepted and ignored. A listener always authenticates, and uses the gateway's own keys.
	rest, query, _ := strings.Cut(rest, "?")
	ignored := []string{"authenticate", "hostkey_file", "home_dir", "permissions_file_name"}
	if err := eachParameter(query, ignored, func(string, string) error { return nil }); err != nil {
		return address.Address{}, err
	}
	return address.ParseListen(rest)
}
