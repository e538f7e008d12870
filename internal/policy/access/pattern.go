package access

import (
	"fmt"
	"net/netip"
	"path"
	"strings"

	"github.com/postern-dev/postern/internal/policy/address"
)

// A Pattern is a set of addresses: hosts and ports, or one socket.
type Pattern struct {
	Text string // as the author wrote it

	// At most one of these is set. With none, the pattern covers every host.
	name   string // may hold *
	prefix netip.Prefix
	path   string

	// absolute marks a grant of a name with a trailing dot.
	absolute bool

	low, high uint16 // ports, inclusive
}

// ParsePattern reads a pattern for use with one action.
func ParsePattern(text string, action Action) (Pattern, error) {
	p := Pattern{Text: text}
	if socketPath, ok := address.CutScheme(text, address.SocketScheme); ok {
		if strings.Contains(socketPath, "*") {
			return p, fmt.Errorf("%q: a socket path is matched exactly and cannot hold *", text)
		}
		socket, err := address.Socket(socketPath)
		p.path = socket.Path
		return p, err
	}
	host, ports, err := address.Split(text)
	if err != nil {
		return p, err
	}
	if err := p.setHost(host); err != nil {
		return p, err
	}
	p.absolute = action == Dial && address.IsAbsolute(host)
	if p.low, p.high, err = parsePorts(ports); err != nil {
		return p, fmt.Errorf("%q: %w", text, err)
	}
	switch {
	case action == Dial && host == "":
		return p, fmt.Errorf("%q has no host (write \"*:%s\" for any host)", text, ports)
	case action == Listen && p.name != "" && p.name != "localhost":
		_, err = address.Address{Host: p.name}.ForListening()
	}
	return p, err
}

func (p *Pattern) setHost(host string) error {
	switch {
	case host == "" || host == "*":
	case strings.Contains(host, "/"):
		prefix, err := parsePrefix(host)
		p.prefix = prefix
		return err
	case strings.Contains(host, "*"):
		if strings.Trim(host, "0123456789.*") == "" {
			return fmt.Errorf("%q: * does not match addresses (write a range such as 10.2.0.0/16)", host)
		}
		if _, err := address.Host(strings.ReplaceAll(host, "*", "w")); err != nil {
			return fmt.Errorf("%q is not a host name with * in it", host)
		}
		p.name = strings.TrimSuffix(strings.ToLower(host), ".")
	default:
		canonical, err := address.Host(host)
		if ip, isIP := (address.Address{Host: canonical}).IP(); isIP {
			p.prefix = netip.PrefixFrom(ip, ip.BitLen())
		} else {
			p.name = canonical
		}
		return err
	}
	return nil
}

// parsePrefix reads a range of addresses, with IPv4-in-IPv6 turned into IPv4.
func parsePrefix(text string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		return prefix, fmt.Errorf("%q is not an address range such as 10.2.0.0/16", text)
	}
	if prefix != prefix.Masked() {
		return prefix, fmt.Errorf("%q is ambiguous (write %s for the range, or %s for the one address)", text, prefix.Masked(), prefix.Addr())
	}
	if prefix.Addr().Is4In6() {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96)
	}
	return prefix, nil
}

func parsePorts(text string) (low, high uint16, err error) {
	if text == "*" {
		return 1, 65535, nil
	}
	first, last, isRange := strings.Cut(text, "-")
	if low, err = address.Port(first); err != nil || !isRange {
		return low, low, err
	}
	if high, err = address.Port(last); err == nil && high < low {
		err = fmt.Errorf("the port range %s runs backwards", text)
	}
	return low, high, err
}

// Exact returns the one address that the pattern covers, if there is only one.
// For a pattern that covers every host, that is "any interface".
func (p Pattern) Exact() (address.Address, bool) {
	target := address.Address{Host: p.name, Port: p.low, Path: p.path, Absolute: p.absolute}
	if p.prefix.IsValid() {
		target.Host = p.prefix.Addr().String()
	}
	return target, p.low == p.high && (p.oneHost() || p.everyHost() || p.path != "")
}

func (p Pattern) everyHost() bool { return p.name == "" && p.path == "" && !p.prefix.IsValid() }

func (p Pattern) oneHost() bool {
	return p.prefix.IsSingleIP() || p.name != "" && !strings.Contains(p.name, "*")
}

func (p Pattern) hasPort(port uint16) bool { return p.path == "" && p.low <= port && port <= p.high }

// coversDial reports whether the pattern covers a target by its name or by ip,
// the address it stands for. Either may be missing.
func (p Pattern) coversDial(target address.Address, ip netip.Addr) bool {
	switch {
	case target.Path != "":
		return p.path == target.Path
	case !p.hasPort(target.Port):
		return false
	case p.prefix.IsValid():
		return p.prefix.Contains(ip)
	default:
		return p.name == "" || target.Host != "" && glob(p.name, target.Host)
	}
}

// coversListen reports whether the pattern covers a port on the interface ip,
// or on all of them if ip is zero.
func (p Pattern) coversListen(target address.Address, ip netip.Addr) bool {
	switch {
	case target.Path != "":
		return p.path == target.Path
	case !p.hasPort(target.Port):
		return false
	case p.name != "":
		return p.name == "localhost" && ip.IsLoopback()
	default:
		return p.everyHost() || p.prefix.IsSingleIP() && p.prefix.Addr().IsUnspecified() || p.prefix.Contains(ip)
	}
}

// glob matches * and ? as OpenSSH does. Callers keep / [ and \ out of patterns.
func glob(pattern, text string) bool {
	matched, _ := path.Match(pattern, text)
	return matched
}
