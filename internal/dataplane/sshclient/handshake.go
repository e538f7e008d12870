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
	if p.pool.conf.Connect != nil {
		return p.pool.conf.Connect(ctx, func(ctx context.Context, conn net.Conn, conf ssh.ClientConfig) (*Link, error) {
			ctx, cancel := withHandshakeTimeout(ctx)
			defer cancel()
			return p.logIn(ctx, conn, nil, conf)
		})
	}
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

func withHandshakeTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, handshakeTimeout, fmt.Errorf("no SSH handshake within %s", handshakeTimeout))
}

// HostKeyAlgorithms returns those that a client accepts, with the preferred types of key first.
func HostKeyAlgorithms(preferred func(keyType string) bool) []string {
	return algorithmsOf(stream.Prefer(hostKeyTypes, preferred))
}

func algorithmsOf(keyTypes []string) (algorithms []string) {
	for _, keyType := range keyTypes {
		if keyType == ssh.KeyAlgoRSA {
			algorithms = append(algorithms, rsaWithoutSHA1...)
		} else {
			algorithms = append(algorithms, keyType)
		}
	}
	return algorithms
}

func (p *Peer) handshake(ctx context.Context, types []string) (*Link, ssh.PublicKey, error) {
	ctx, cancel := withHandshakeTimeout(ctx)
	defer cancel()
	hop := p.route[len(p.route)-1]
	conn, parent, err := p.via.dial(ctx, &p.pool.wg, hop.Address, nil) // resolves the name again each time
	if err != nil {
		return nil, nil, err
	}

	conf := ssh.ClientConfig{
		User: hop.User, Auth: []ssh.AuthMethod{ssh.PublicKeys(p.pool.conf.ClientKeys...)}, HostKeyAlgorithms: algorithmsOf(types),
	}
	var first atomic.Pointer[ssh.PublicKey] // the callback runs in another goroutine, and again at each new key exchange
	conf.HostKeyCallback = func(_ string, _ net.Addr, key ssh.PublicKey) error {
		first.CompareAndSwap(nil, &key)
		if fingerprint := ssh.FingerprintSHA256(key); !hop.Trusts(fingerprint) || fingerprint != ssh.FingerprintSHA256(*first.Load()) {
			return errHostKeyUnknown
		}
		return nil
	}

	link, err := p.logIn(ctx, stream.AsNetConn(conn), parent, conf)
	var hostKey ssh.PublicKey
	if key := first.Load(); key != nil {
		hostKey = *key
	}
	if refused, ok := errors.AsType[LoginRefusedError](err); ok && refused.Reason == "" {
		err = p.notAuthorized(hop.User)
	} else if err == nil {
		link.hostKey = ssh.FingerprintSHA256(hostKey)
		conf.HostKeyCallback = ssh.FixedHostKey(hostKey)
		p.pool.wg.Go(func() { link.addBulk(Path{peer: p.via.peer, proxies: p.via.proxies, only: parent}, conf) })
	}
	return link, hostKey, err
}

// A LoginRefusedError means that the peer accepted none of the keys.
type LoginRefusedError struct {
	// Reason is empty unless the peer is a postern that knows one of them.
	Reason string
}

func (e LoginRefusedError) Error() string {
	return fmt.Sprintf("the peer refused the login: %.300s", e.Reason)
}

// ErrNotPostern means that postern connect has reached some other server.
var ErrNotPostern = errors.New("this is not a postern gateway")

// logIn makes a link over a connection, or closes that.
func (p *Peer) logIn(ctx context.Context, raw net.Conn, parent *Link, conf ssh.ClientConfig) (*Link, error) {
	defer context.AfterFunc(ctx, func() { _ = raw.Close() })()
	transport, err := sshwire.Greet(raw, true, p.pool.conf.Links)
	if err == nil && p.pool.conf.Links.Connect && !transport.PeerIsPostern() { // it would run the built-in commands in a shell
		err = ErrNotPostern
	}
	if err != nil {
		_ = raw.Close()
		return nil, cmp.Or(context.Cause(ctx), err)
	}

	var refused LoginRefusedError
	conf.Config, conf.ClientVersion = transport.Algorithms, transport.Version
	conf.BannerCallback = func(message string) error {
		if reason, ok := strings.CutPrefix(message, "postern: "); ok {
			refused.Reason = strings.TrimSpace(reason)
		}
		return nil
	}
	sshConn, channels, requests, err := ssh.NewClientConn(transport, p.route[len(p.route)-1].Address.String(), &conf)
	switch {
	case err == nil:
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case isLoginRefusal(err):
		return nil, refused
	default:
		return nil, err
	}
	transport.Trust(func(int) error { return nil })
	link := &Link{
		pool: p.pool, route: p.route, parent: parent, conn: sshConn, transport: transport,
		askTurn: semaphore.NewWeighted(1), retryTurn: semaphore.NewWeighted(1), listeners: map[address.Address]*listener{},
	}
	link.start(channels, requests)
	return link, nil
}

// isLoginRefusal compares the text, as the library has no type for that error.
func isLoginRefusal(err error) bool { return strings.Contains(err.Error(), "unable to authenticate") }

func (p *Peer) notAuthorized(user string) error {
	var keys []string
	for _, key := range p.pool.conf.ClientKeys {
		keys = append(keys, ssh.FingerprintSHA256(key.PublicKey()))
	}
	return fmt.Errorf("the peer refused the login: it has not authorized this gateway's key (%s) for %s", strings.Join(keys, ", "), user)
}
