package access

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/postern-dev/postern/internal/policy/address"
)

// keyOptions are the options of sshd's authorized_keys that affect forwarding.
type keyOptions struct {
	Authority bool
	Expires   time.Time

	optionText   string
	principals   []string
	from         []sourcePattern
	noForwarding bool
	noTouch      bool
	permitOpen   []permit
	permitListen []permit
}

// unquote follows sshd: \" is the only escape. Nothing may follow the closing quote, because a forgotten comma would otherwise
// hide the next option.
func unquote(quoted string) (string, error) {
	inner, opened := strings.CutPrefix(quoted, `"`)
	inner, closed := strings.CutSuffix(inner, `"`)
	if !opened || !closed || strings.Count(inner, `"`) != strings.Count(inner, `\"`) {
		return "", errors.New("its value must be in double quotes, with a comma before the next option")
	}
	return strings.ReplaceAll(inner, `\"`, `"`), nil
}

func parseKeyOptions(options []string) (keyOptions, error) {
	o := keyOptions{optionText: strings.Join(options, ",")}
	for _, option := range options {
		name, quoted, hasValue := strings.Cut(option, "=")
		name = strings.ToLower(name)
		var err error
		if hasValue {
			err = o.setValue(name, quoted)
		} else {
			err = o.setFlag(name)
		}
		if err != nil {
			return o, fmt.Errorf("option %.40q: %w", name, err)
		}
	}
	if o.principals != nil && !o.Authority {
		return o, errors.New(`option "principals" needs cert-authority`)
	}
	if o.noTouch && !o.Authority {
		return o, errors.New(`option "no-touch-required" needs cert-authority: a plain security key must always be touched`)
	}
	return o, nil
}

var (
	errUnknownOption  = errors.New("postern cannot enforce it, so the line admits nobody")
	errRepeatedOption = errors.New("given twice (join the values with commas)")
)

func (o *keyOptions) setFlag(name string) error {
	switch name {
	case "cert-authority":
		o.Authority = true
	case "restrict", "no-port-forwarding":
		o.noForwarding = true
	case "port-forwarding":
		o.noForwarding = false
	case "no-touch-required":
		o.noTouch = true
	case "pty", "no-pty", "user-rc", "no-user-rc", "agent-forwarding", "no-agent-forwarding", "x11-forwarding", "no-x11-forwarding":
		// postern offers no shell and no agent.
	default:
		return errUnknownOption
	}
	return nil
}

func (o *keyOptions) setValue(name, quoted string) error {
	value, err := unquote(quoted)
	if err != nil {
		return err
	}
	switch name {
	case "command", "environment": // there is no shell
	case "from":
		if o.from != nil {
			return errRepeatedOption
		}
		o.from, err = parseSourcePatterns(value)
	case "principals":
		if o.principals != nil {
			return errRepeatedOption
		}
		o.principals = strings.Split(value, ",")
	case "expiry-time":
		var expires time.Time
		expires, err = parseExpiry(value)
		o.Expires = earlier(o.Expires, expires)
	case "permitopen":
		o.permitOpen, err = appendPermit(o.permitOpen, value)
	case "permitlisten":
		if !strings.Contains(value, ":") {
			value = "*:" + value
		}
		o.permitListen, err = appendPermit(o.permitListen, value)
	default:
		err = errUnknownOption
	}
	return err
}

// parseExpiry reads the time as UTC even without the Z, so that replicas and
// the command line agree wherever they run.
func parseExpiry(value string) (time.Time, error) {
	digits := strings.TrimSuffix(strings.TrimSuffix(strings.ToUpper(value), "UTC"), "Z")
	for _, layout := range []string{"20060102", "200601021504", "20060102150405"} {
		if t, err := time.Parse(layout, digits); err == nil && t.Unix() > 0 {
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf("%q is not YYYYMMDD or YYYYMMDDHHMM[SS]", value)
}

// A permit is a value of permitopen or permitlisten. As in sshd, its host is
// compared with what the client asked for, and never resolved.
type permit struct {
	host string
	port uint16 // 0 for any
}

func appendPermit(permits []permit, value string) ([]permit, error) {
	host, port, err := net.SplitHostPort(value)
	if err != nil || host == "" {
		return nil, fmt.Errorf("%q is not host:port", value)
	}
	p := permit{host: strings.ToLower(host)}
	if canonical, err := address.Host(host); err == nil && canonical != "" {
		p.host = canonical
	}
	if port != "*" {
		p.port, err = address.Port(port)
	}
	return append(permits, p), err
}

// permits reports whether the options allow a request. If they do not, it returns the option that refuses it.
func (o *keyOptions) permits(action Action, target address.Address) (option string, ok bool) {
	if o.noForwarding {
		return "no-port-forwarding", false
	}
	option, permits := "permitopen", o.permitOpen
	if action == Listen {
		option, permits = "permitlisten", o.permitListen
	}
	return option, permits == nil || slices.ContainsFunc(permits, func(p permit) bool {
		if target.Path != "" || p.port != 0 && p.port != target.Port {
			return false
		}
		if action == Dial {
			return p.host == "*" || p.host == target.Host
		}
		bound, err := address.Address{Host: p.host}.ForListening()
		return err == nil && bound.Host == target.Host || glob(p.host, target.Host)
	})
}

// A sourcePattern is an element of from="...". Host names match nobody, as in
// an sshd with UseDNS off.
type sourcePattern struct {
	negated bool
	prefix  netip.Prefix
	glob    string
}

// sshd reads 10.1, 010.0.0.1 and 0xa000001 as addresses. If they were treated as host names, they would match nobody, and an
// exclusion would be lost.
var looseIPv4 = regexp.MustCompile(`(?i)^(\d+|0x[\da-f]+)(\.(\d+|0x[\da-f]+))*$`)

func parseSourcePatterns(list string) ([]sourcePattern, error) {
	var patterns []sourcePattern
	for text := range strings.SplitSeq(list, ",") {
		var p sourcePattern
		text, p.negated = strings.CutPrefix(strings.TrimSpace(text), "!")
		switch ip, err := netip.ParseAddr(text); {
		case err == nil:
			p.prefix = netip.PrefixFrom(ip.Unmap(), ip.Unmap().BitLen())
		case strings.Contains(text, "/"):
			if p.prefix, err = parsePrefix(text); err != nil {
				return nil, err
			}
		case looseIPv4.MatchString(text):
			return nil, fmt.Errorf("%q is not an address (write four decimal numbers, without leading zeros)", text)
		case text == "" || strings.ContainsAny(text, `[\ `):
			return nil, fmt.Errorf("%q is not an address, a range or a pattern", text)
		default:
			p.glob = strings.ToLower(text)
		}
		patterns = append(patterns, p)
	}
	return patterns, nil
}

func sourceMatches(patterns []sourcePattern, source netip.Addr) bool {
	matched := false
	for _, p := range patterns {
		if p.prefix.Contains(source) || p.glob != "" && glob(p.glob, source.String()) {
			if p.negated {
				return false
			}
			matched = true
		}
	}
	return matched && source.IsValid()
}

// earlier returns the earlier of two deadlines, where zero means never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
