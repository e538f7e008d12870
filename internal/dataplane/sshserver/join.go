package sshserver

import (
	"errors"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/policy/access"
)

var (
	errOtherReplica = errors.New("the link that the connection would join is not at this replica")
	errOtherKey     = errors.New("a bulk connection needs the user and the key of its link")
)

// expectJoin makes the handshake that of a bulk connection, which proves the same key as its link did.
func (a *authentication) expectJoin(id string, conf *ssh.ServerConfig) error {
	link, found := a.links.Load(id)
	if !found {
		return errOtherReplica
	}
	a.link = link.(*login)
	conf.PublicKeyCallback, conf.VerifiedPublicKeyCallback = a.offeredToJoin, a.verifiedToJoin
	return nil
}

func (a *authentication) offeredToJoin(conn ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
	who, err := principal(conn, key)
	if err != nil || !a.link.admitted.Load().Is(who) {
		a.lastRefused, a.lastReason = who.Subject(access.LogIn, "", ""), errOtherKey.Error()
		return nil, errKeyRefused
	}
	return nil, nil
}

func (a *authentication) verifiedToJoin(conn ssh.ConnMetadata, key ssh.PublicKey, _ *ssh.Permissions, _ string) (*ssh.Permissions, error) {
	who, err := principal(conn, key)
	if err != nil {
		return nil, errKeyRefused
	}
	a.lastRefused = who.Subject(access.LogIn, "", "")
	joined, err := a.link.admitted.Load().Join(who)
	if err == nil {
		if err = a.link.transport.Attach(a.transport); err != nil {
			joined.Close()
		}
	}
	if err != nil {
		a.lastReason = "no bulk connection: " + err.Error()
		return nil, refuseWithReason(err)
	}
	a.joined = joined
	return nil, nil
}
