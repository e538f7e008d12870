package haproxy

import (
	_ "embed"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"
)

// The sections have <placeholders>. With text/template, the linker would keep every exported method of every type, which makes the
// binary 50% larger and increases each gateway's memory use.
var (
	//go:embed global.cfg
	globalSection string
	//go:embed tcp.cfg
	tcpSection string
	//go:embed http.cfg
	httpSection string
	//go:embed pool.cfg
	poolSection string
	//go:embed connect-limit.cfg
	connectLimitRules string
)

var hasIPv6 = sync.OnceValue(func() bool {
	probe, err := net.ListenPacket("udp6", "[::]:0")
	return err == nil && probe.Close() == nil
})

func configText(frontends []Frontend, rules headerRules, slots []*slot) string {
	const maxConnections = 100_000      // each takes two file descriptors
	const reserve = MaxEditBytes + 1024 // with room for the headers that every request gets
	connections := 64
	for _, f := range frontends {
		connections = min(connections+f.MaxConnections, maxConnections)
	}

	var text strings.Builder
	text.WriteString(strings.NewReplacer(
		"<socket>", socketFile,
		"<connections>", strconv.Itoa(min(connections, descriptorRoom())),
		"<reserve>", strconv.Itoa(reserve),
		"<buffer>", strconv.Itoa(2*reserve), // HAProxy reserves at most half
		"<forever>", milliseconds(Forever),
	).Replace(globalSection))
	text.WriteString(poolSections())
	for _, f := range frontends {
		text.WriteString("\n" + f.section(rules))
	}
	for _, s := range slots {
		fmt.Fprintf(&text, "\nbackend %s from %s", s.Name, s.poolDefaults())
		for _, line := range s.lines() {
			text.WriteString("\n  server " + line)
		}
	}
	return text.String() + "\n"
}

func (f Frontend) section(rules headerRules) string {
	section, scheme, bind := httpSection, "http", fmt.Sprint("0.0.0.0:", f.Port)
	if hasIPv6() {
		bind += fmt.Sprintf(",:::%d v6only", f.Port)
	}
	switch {
	case f.TCP != nil:
		section = tcpSection
	case len(f.Certificates) > 0:
		oldest := "TLSv1.2"
		if f.RequireTLS13 {
			oldest = "TLSv1.3"
		}
		scheme = "https"
		bind += fmt.Sprintf(" ssl crt-list %s alpn h2,http/1.1 ssl-min-ver %s", f.certificateListFile(), oldest)
	}
	return strings.NewReplacer(
		"<bind>", bind,
		"<scheme>", scheme,
		"<header-rules>", rules.lines(),
		"<port>", fmt.Sprint(f.Port),
		"<public-port>", fmt.Sprint(f.PublicPort),
		"<connections>", strconv.Itoa(f.MaxConnections),
		"<client-timeout>", milliseconds(f.ClientTimeout),
		"<server-timeout>", milliseconds(f.ServerTimeout),
		"<tunnel-timeout>", milliseconds(f.TunnelTimeout),
	).Replace(section)
}

func milliseconds(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }
