package broker

import (
	"cmp"
	"time"
)

// This file decides who a client is that logs in as me, and who gets the portal.

// IsMe reports whether a login name stands for whoever the key is signed in as.
func (b *Broker) IsMe(user string) bool { return b.conf.State.Table().IsMe(user) }

// SignedInAs returns the principal under the name that its key is signed in as, if it is.
func (b *Broker) SignedInAs(who Principal) (Principal, bool) {
	signedIn, err := b.conf.State.Table().SignInOf(who.Fingerprint, time.Now())
	if err != nil {
		return who, false
	}
	who.User = signedIn.User
	return who, true
}

// CheckGuest returns an error if a principal may not log in as a guest.
func (b *Broker) CheckGuest(who Principal) error {
	return cmp.Or(b.conf.State.Table().CheckGuest(who.Login), b.conf.State.TooStale(), b.acceptErr())
}

// issuerOf returns the issuer with which a principal is signed in, or "".
func (b *Broker) issuerOf(who Principal) string {
	if signedIn, err := b.conf.State.Table().SignInOf(who.Fingerprint, time.Now()); err == nil && signedIn.User == who.User {
		return signedIn.Issuer
	}
	return ""
}

// Principal returns who has logged in.
func (l *Login) Principal() Principal { return l.who }

// HasPortal reports whether access.PortalTarget leads to the portal for this login.
func (l *Login) HasPortal() bool {
	return l.broker.conf.State.Table().HasPortal(l.who.Login, time.Now())
}
