package sshclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/semaphore"

	"github.com/postern-dev/postern/internal/dataplane/sshwire"
	"github.com/postern-dev/postern/internal/dataplane/stream"
	"github.com/postern-dev/postern/internal/policy/address"
)

// A peer that accepts the connection and then sends nothing is given up on after this long.
const handshakeTimeout = 10 * time.Second

// The types of host key, best first, each with its signature algorithms.
var (
	hostKeyTypes      = []string{ssh.KeyAlgoED25519, ssh.KeyAlgoECDSA256, ssh.KeyAlgoECDSA384, ssh.KeyAlgoECDSA521, ssh.KeyAlgoRSA}
	rsaWithoutSHA1    = []string{ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256}
	errHostKeyUnknown = errors.New("host key is not pinned")
)

// connect makes a link. A fingerprint does not reveal the type of its key, so it
// asks the peer for each type in turn until a pin matches.
func (p *Peer) connect(ctx context.Context) (*Link, error) {
	types := stream.Prefer(hostKeyTypes, func(keyType string) bool { return keyType == p.pinnedType })
	var seen []string
	for len(types) > 0 {
		link, hostKey, err := p.handshake(ctx, types)
		if err == nil {
			p.pinnedType = hostKey.Type()
			return link, nil
		}
		if errors.Is(err, errHostKeyUnknown) && slices.Contains(types, hostKey.Type()) {
			seen = append(seen, ssh.FingerprintSHA256(hostKey))
			types = slices.DeleteFunc(types, func(keyType string) bool { return keyType == hostKey.Type() })
		} else if hostKey != nil || seen == nil {
			return nil, err
		} else {
			break // the peer has no other type of key
		}
	}
	return nil, fmt.Errorf("host key mismatch: the peer has %s, and the rule pins %s",
		strings.Join(seen, " and "), strings.Join(p.route[len(p.route)-1].Pins, " and "))
}

func (p *Peer) handshake(ctx context.Context, types []string) (*Link, ssh.PublicKey, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, handshakeTimeout, fmt.Errorf("no SSH handshake within %s", handshakeTimeout))
	defer cancel()
	hop := p.route[len(p.route)-1]
	conn, parent, err := p.via.dial(ctx, &p.pool.wg, hop.Address, nil) // resolves the name again each time
	if err != nil {
		return nil, nil, err
	}

	raw := stream.AsNetConn(conn)
	defer context.AfterFunc(ctx, func() { _ = raw.Close() })()
	transport, err := sshwire.Greet(raw, true, p.pool.conf.Links)
	if err != nil {
		_ = raw.Close()
		return nil, nil, cmp.Or(context.Cause(ctx), err)
	}

	conf := &ssh.ClientConfig{
		Config: transport.Algorithms, ClientVersion: transport.Version,
		User: hop.User, Auth: []ssh.AuthMethod{ssh.PublicKeys(p.pool.conf.ClientKeys...)},
	}
	var first atomic.Pointer[ssh.PublicKey] // the callback runs in another goroutine, and again at each new key exchange
	conf.HostKeyCallback = func(_ string, _ net.Addr, key ssh.PublicKey) error {
		first.CompareAndSwap(nil, &key)
		if fingerprint := ssh.FingerprintSHA256(key); !hop.Trusts(fingerprint) || fingerprint != ssh.FingerprintSHA256(*first.Load()) {
			return errHostKeyUnknown
		}
		return nil
	}
	var banner string
	conf.BannerCallback = func(message string) error { banner = message; return nil }
	for _, keyType := range types {
		if keyType == ssh.KeyAlgoRSA {
			conf.HostKeyAlgorithms = append(conf.HostKeyAlgorithms, rsaWithoutSHA1...)
		} else {
			conf.HostKeyAlgorithms = append(conf.HostKeyAlgorithms, keyType)
		}
	}

	sshConn, channels, requests, err := ssh.NewClientConn(transport, hop.Address.String(), conf)
	var hostKey ssh.PublicKey
	if key := first.Load(); key != nil {
		hostKey = *key
	}
	switch {
	case err == nil:
	case ctx.Err() != nil:
		return nil, hostKey, context.Cause(ctx)
	case strings.Contains(err.Error(), "unable to authenticate"): // the library has no type for it
		return nil, hostKey, p.loginRefused(hop.User, banner)
	default:
		return nil, hostKey, err
	}
	transport.Trust(func(int) error { return nil })
	link := &Link{
		pool: p.pool, route: p.route, parent: parent, hostKey: ssh.FingerprintSHA256(hostKey), conn: sshConn, transport: transport,
		askTurn: semaphore.NewWeighted(1), retryTurn: semaphore.NewWeighted(1), listeners: map[address.Address]*listener{},
	}
	link.start(channels, requests)
	return link, hostKey, nil
}

func (p *Peer) loginRefused(user, banner string) error {
	if reason, ok := strings.CutPrefix(banner, "postern: "); ok {
		return fmt.Errorf("the peer refused the login: %.300s", strings.TrimSpace(reason))
	}
	var keys []string
	for _, key := range p.pool.conf.ClientKeys {
		keys = append(keys, ssh.FingerprintSHA256(key.PublicKey()))
	}
	return fmt.Errorf("the peer refused the login: it has not authorized this gateway's key (%s) for %s", strings.Join(keys, ", "), user)
}
