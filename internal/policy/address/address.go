// Package address gives one canonical form to the targets of streams, so that the same text means the same target in a grant, a
// rule and a request. It does no I/O, and must not import a Kubernetes client or the data plane.
package address

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path"
	"regexp"
	"strconv"
	"strings"
)

// SocketScheme starts the address of a unix socket.
const SocketScheme = "unix://"

// An Address is a host and port, or a unix socket. The zero Host is any
// interface. Addresses made by this package can be compared with ==.
type Address struct {
	Host string // a name in lower case, or an IP address in its shortest form
	Port uint16
	Path string // of a unix socket; if it is set, the other fields are empty
	// Absolute means that the name had a trailing dot, and must not be looked up through the search list.
	Absolute bool
}

// TCP returns the canonical form of a host and port.
func TCP(host string, port uint32) (Address, error) {
	if port > 65535 {
		return Address{}, fmt.Errorf("port %d is above 65535", port)
	}
	canonical, err := Host(host)
	return Address{Host: canonical, Port: uint16(port), Absolute: IsAbsolute(host)}, err
}

// IsAbsolute reports whether a host name ends in a dot. "localhost." does not count: resolvers
// find that name in their hosts file only without the dot.
func IsAbsolute(host string) bool {
	return strings.HasSuffix(host, ".") && !strings.EqualFold(host, "localhost.")
}

// LookupName returns the host in the form to pass to a resolver or a peer.
func (a Address) LookupName() string {
	if a.Absolute {
		return a.Host + "."
	}
	return a.Host
}

// Socket returns the address of a unix socket. Paths are compared as text, so
// only their shortest form is accepted.
func Socket(socketPath string) (Address, error) {
	if !path.IsAbs(socketPath) || path.Clean(socketPath) != socketPath || strings.ContainsRune(socketPath, 0) {
		return Address{}, fmt.Errorf("socket path %q must be absolute, without . or .. or extra slashes", socketPath)
	}
	return Address{Path: socketPath}, nil
}

// Parse reads host:port, tcp://host:port or unix:///path.
func Parse(text string) (Address, error) {
	if socketPath, ok := CutScheme(text, SocketScheme); ok {
		return Socket(socketPath)
	}
	host, portText, err := Split(text)
	if err != nil {
		return Address{}, err
	}
	port, err := Port(portText)
	if err != nil {
		return Address{}, fmt.Errorf("%q: %w", text, err)
	}
	return TCP(host, uint32(port))
}

// ParseListen is Parse followed by ForListening.
func ParseListen(text string) (Address, error) {
	a, err := Parse(text)
	if err != nil {
		return a, err
	}
	return a.ForListening()
}

// CutScheme removes a prefix such as "unix://", in any letter case.
func CutScheme(text, scheme string) (rest string, ok bool) {
	if len(text) >= len(scheme) && strings.EqualFold(text[:len(scheme)], scheme) {
		return text[len(scheme):], true
	}
	return text, false
}

// Split cuts host:port or tcp://host:port in two, and checks neither part.
func Split(text string) (host, port string, err error) {
	hostPort, _ := CutScheme(text, "tcp://")
	host, port, err = net.SplitHostPort(hostPort)
	switch {
	case strings.Contains(hostPort, "://"):
		err = fmt.Errorf("%q has a scheme that does not belong here (write host:port or unix:///path)", text)
	case kubectlName.MatchString(hostPort):
		err = notADNSName(text, kubectlName.FindStringSubmatch(hostPort))
	case err == nil && port != "":
	case strings.HasPrefix(hostPort, "/"):
		err = fmt.Errorf("%q looks like a socket (write unix://%s)", text, hostPort)
	case hostPort != "" && strings.Trim(hostPort, "0123456789") == "":
		err = fmt.Errorf("%q has no host (write HOST:%s, or \":%[2]s\" to listen)", text, hostPort)
	case !strings.HasPrefix(hostPort, "[") && strings.Count(hostPort, ":") > 1:
		err = fmt.Errorf("%q has too many colons (write an IPv6 address as \"[fd00::1]:22\")", text)
	default:
		err = missingPort(text, strings.TrimSuffix(hostPort, ":"))
	}
	return host, port, err
}

// Port reads a port number.
func Port(text string) (uint16, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, fmt.Errorf("port %q is not a number from 1 to 65535", text)
	}
	return uint16(port), nil
}

var (
	hostName = regexp.MustCompile(`^[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*\.?$`)
	// Some resolvers read such a name as an address: 127.1, 0x7f000001.
	numericName = regexp.MustCompile(`(^|\.)([0-9]+|0x[0-9a-f]*)$`)
)

// Host returns the canonical form of a name or IP address. "" and "*" give "".
func Host(host string) (string, error) {
	if host == "" || host == "*" {
		return "", nil
	}
	if ip, err := netip.ParseAddr(host); err == nil {
		if ip.Zone() != "" {
			return "", fmt.Errorf("%q has a zone, which is not supported", host)
		}
		return ip.Unmap().String(), nil
	}
	if len(host) > 254 {
		return "", errors.New("the host name is longer than 253 characters")
	}
	name := strings.TrimSuffix(strings.ToLower(host), ".")
	if !hostName.MatchString(host) || numericName.MatchString(name) {
		return "", fmt.Errorf("%q is neither a host name nor an IP address", host)
	}
	return name, nil
}

// IP returns the host as an IP address, if it is one.
func (a Address) IP() (netip.Addr, bool) {
	ip, err := netip.ParseAddr(a.Host)
	return ip, err == nil
}

// ForListening turns every spelling of "any interface" into the zero Host, and localhost into 127.0.0.1. It refuses other names,
// because their addresses can change.
func (a Address) ForListening() (Address, error) {
	switch ip, isIP := a.IP(); {
	case ip.IsUnspecified():
		a.Host = ""
	case a.Host == "localhost":
		a.Host = "127.0.0.1"
	case a.Host != "" && !isIP:
		return a, fmt.Errorf("cannot listen on the name %q (use an IP address, localhost, or no host for every interface)", a.Host)
	}
	return a, nil
}

// OpenToOthers reports whether other machines could reach a listener here.
func (a Address) OpenToOthers() bool {
	ip, _ := a.IP()
	return a.Path == "" && !ip.IsLoopback()
}

// CheckUnder refuses a socket that does not lie under dir.
func (a Address) CheckUnder(dir string) error {
	if a.Path != "" && !strings.HasPrefix(a.Path, strings.TrimSuffix(dir, "/")+"/") {
		return fmt.Errorf("socket %q is not under the socket folder %s (see --socket-dir)", a.Path, dir)
	}
	return nil
}

// Net returns the network and address to give to package net.
func (a Address) Net() (network, address string) {
	if a.Path != "" {
		return "unix", a.Path
	}
	return "tcp", a.String()
}

func (a Address) String() string {
	if a.Path != "" {
		return SocketScheme + a.Path
	}
	return net.JoinHostPort(a.LookupName(), strconv.Itoa(int(a.Port)))
}
