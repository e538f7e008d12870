package testbed

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// DNS is a name server on an Island's loopback address.
type DNS struct {
	queries atomic.Int64
	search  string
}

// StartDeadDNS reads queries and answers none, until the test ends.
func (i *Island) StartDeadDNS(t testing.TB) *DNS {
	t.Helper()
	return i.startDNS(t, func([]byte) []byte { return nil })
}

// StartClusterDNS answers for the cluster's Services and their pods with IPv4 addresses, as it would for a pod of the namespace.
func (i *Island) StartClusterDNS(t testing.TB, n *Namespace, domain string) *DNS {
	t.Helper()
	dns := i.startDNS(t, func(query []byte) []byte {
		var m dnsmessage.Message
		if m.Unpack(query) != nil || len(m.Questions) != 1 {
			return nil
		}
		question := m.Questions[0]
		m.Response, m.Authoritative, m.RCode, m.Additionals = true, true, dnsmessage.RCodeNameError, nil
		name, _ := strings.CutSuffix(question.Name.String(), ".svc."+domain+".")
		for _, ip := range n.Cluster.lookUp(name) {
			m.RCode = dnsmessage.RCodeSuccess
			if question.Type == dnsmessage.TypeA {
				m.Answers = append(m.Answers, dnsmessage.Resource{
					Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class}, Body: &dnsmessage.AResource{A: ip.As4()},
				})
			}
		}
		answer, _ := m.Pack() // without an answer, the client tries again
		return answer
	})
	dns.search = fmt.Sprintf("search %s.svc.%s svc.%[2]s %[2]s\noptions ndots:5\n", n.Name, domain)
	return dns
}

// lookUp returns the addresses of NAME.NAMESPACE or of POD.NAME.NAMESPACE.
func (c *Cluster) lookUp(name string) (ips []netip.Addr) {
	labels := append([]string{""}, strings.Split(name, ".")...)
	if len(labels) != 3 && len(labels) != 4 {
		return nil
	}
	ctx, pod, service, namespace := context.Background(), labels[len(labels)-3], labels[len(labels)-2], labels[len(labels)-1]
	found, err := c.Client.CoreV1().Services(namespace).Get(ctx, service, metav1.GetOptions{})
	if err != nil {
		return nil
	}
	if ip, err := netip.ParseAddr(found.Spec.ClusterIP); err == nil && pod == "" {
		return []netip.Addr{ip}
	}
	list, err := c.Client.DiscoveryV1().EndpointSlices(namespace).List(ctx,
		metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + service})
	if err != nil {
		return nil
	}
	for _, slice := range list.Items {
		for _, e := range slice.Endpoints {
			if ptr.Deref(e.Conditions.Ready, true) && (pod == "" || pod == ptr.Deref(e.Hostname, "")) {
				ips = append(ips, netip.MustParseAddr(e.Addresses[0]))
			}
		}
	}
	return ips
}

func (i *Island) startDNS(t testing.TB, answer func(query []byte) []byte) *DNS {
	t.Helper()
	var conn net.PacketConn
	must(t, i.try(func() (err error) {
		conn, err = new(net.ListenConfig).ListenPacket(t.Context(), "udp4", "127.0.0.1:53")
		return err
	}))
	dns, done := &DNS{}, make(chan struct{})
	go func() {
		defer close(done)
		for {
			query := make([]byte, 512)
			n, client, err := conn.ReadFrom(query)
			if err != nil {
				return
			}
			dns.queries.Add(1)
			if reply := answer(query[:n]); reply != nil {
				_, _ = conn.WriteTo(reply, client) // the client may have given up
			}
		}
	}()
	t.Cleanup(func() {
		conn.Close()
		<-done
	})
	return dns
}

// Queries counts those that have arrived.
func (d *DNS) Queries() int64 { return d.queries.Load() }

// Use puts cmd into a mount namespace in which this is the only name server. Start it on the Island.
func (d *DNS) Use(t testing.TB, cmd *exec.Cmd) *exec.Cmd {
	t.Helper()
	const script = `mount --bind "$1" /etc/resolv.conf && shift && exec "$@"`
	unshare, conf := Program(t, "unshare"), TempFile(t, "resolv.conf", "nameserver 127.0.0.1\n"+d.search)
	cmd.Path, cmd.Args = unshare, append([]string{unshare, "--map-root-user", "--mount", "sh", "-c", script, "sh", conf}, cmd.Args...)
	cmd.Env = append(cmd.Env, "GODEBUG=netdns=go")
	return cmd
}
