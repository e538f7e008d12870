// Package portal is what users do for themselves, over their own SSH connection: the built-in commands, and a web page that
// offers the same operations. It starts no program, and listens on no port.
package portal

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/postern-dev/postern/internal/approval"
	"github.com/postern-dev/postern/internal/dataplane/sshserver"
	"github.com/postern-dev/postern/internal/enforce"
	"github.com/postern-dev/postern/internal/latest"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/issuer"
	"github.com/postern-dev/postern/internal/printable"
	"github.com/postern-dev/postern/internal/sessions"
	"github.com/postern-dev/postern/internal/signin"
)

// Config configures a Portal.
type Config struct {
	SignIns   *signin.Service
	Approvals *approval.Service
	State     *enforce.State
	Sessions  *sessions.List
}

// A Portal implements sshserver.Portal.
type Portal struct {
	signIns   *signin.Service
	approvals *approval.Service
	sessions  *sessions.List
	changes   latest.Signal // kicked when the table may have changed
	pacer     pacer
}

// New returns a Portal.
func New(conf Config) *Portal {
	p := &Portal{signIns: conf.SignIns, approvals: conf.Approvals, sessions: conf.Sessions, pacer: make(pacer, 1)}
	conf.State.Wake(&p.changes)
	return p
}

// Visit implements sshserver.Portal.
func (p *Portal) Visit(visitor sshserver.Visitor) sshserver.Visit {
	return &visit{Visitor: visitor, Portal: p}
}

// WhyEnded implements sshserver.Portal.
func (p *Portal) WhyEnded(login access.Login) string {
	if ended, known := p.signIns.WhyEnded(login.Fingerprint); known && ended.User == login.User {
		return ended.Reason
	}
	return ""
}

// A visit is the portal as one SSH connection sees it.
type visit struct {
	sshserver.Visitor
	*Portal

	mu    sync.Mutex
	flows []*signin.Flow // oldest first
}

func (v *visit) holder() signin.Holder {
	who, _ := v.Principal()
	return signin.Holder{Login: who.Login, RemoteAddr: who.RemoteAddr}
}

// issuers returns the valid ones.
func (v *visit) issuers() (forPeople, forJobs []*issuer.Issuer) {
	for _, i := range v.signIns.Table().Issuers() {
		switch {
		case i.Invalid:
		case i.ForJobs():
			forJobs = append(forJobs, i)
		default:
			forPeople = append(forPeople, i)
		}
	}
	return forPeople, forJobs
}

// notSignedIn returns the sentence, without its full stop, that tells a guest where they stand.
func (v *visit) notSignedIn() string {
	if ended, known := v.signIns.WhyEnded(v.holder().Fingerprint); known {
		return printable.String(fmt.Sprintf("your sign-in as %s has ended: %s", ended.User, ended.Reason))
	}
	return "you are not signed in"
}

// signInPorts returns the ports to which the issuers for people send a browser back.
func (v *visit) signInPorts() (ports []uint16) {
	forPeople, _ := v.issuers()
	for _, i := range forPeople {
		if !slices.Contains(ports, i.RedirectPort) {
			ports = append(ports, i.RedirectPort)
		}
	}
	return ports
}

// pagePorts returns the local ports from which a user should forward to the page.
func (v *visit) pagePorts() []uint16 {
	if ports := v.signInPorts(); ports != nil {
		return ports
	}
	return []uint16{issuer.DefaultRedirectPort}
}

func (v *visit) browserCommand(port uint16, user string) string {
	return fmt.Sprintf("ssh -L %d:%s %s", port, access.PortalTarget, v.Destination(user))
}

// Refusal implements sshserver.Visit.
func (v *visit) Refusal() string {
	switch forPeople, forJobs := v.issuers(); {
	case forPeople != nil && forJobs != nil:
		return fmt.Sprintf("%s; to sign in, run %s and open http://localhost:%d, or in a job run login with its token", v.notSignedIn(),
			v.browserCommand(forPeople[0].RedirectPort, access.Me), forPeople[0].RedirectPort)
	case forPeople != nil:
		return fmt.Sprintf("%s; to sign in, run %s and open http://localhost:%d", v.notSignedIn(),
			v.browserCommand(forPeople[0].RedirectPort, access.Me), forPeople[0].RedirectPort)
	case forJobs != nil:
		return fmt.Sprintf("%s; to sign in, run ssh %s login < TOKEN", v.notSignedIn(), v.Destination(access.Me))
	}
	return v.notSignedIn() + ", and no issuer is valid"
}

// Welcome implements sshserver.Visit.
func (v *visit) Welcome() string {
	return fmt.Sprintf("postern: %s.\n\n%s\nThe key that is signed in will be %s.\nThis connection ends in ten minutes unless you sign in.\n",
		v.notSignedIn(), v.instructions(), v.holder().Fingerprint)
}

func (v *visit) instructions() string {
	var text strings.Builder
	_, forJobs := v.issuers()
	for _, port := range v.signInPorts() {
		fmt.Fprintf(&text, "To sign in, run this unless you have, and open http://localhost:%d in your browser:\n\n  %s\n\n",
			port, v.browserCommand(port, access.Me))
	}
	if forJobs != nil {
		fmt.Fprintf(&text, "A job signs in with its token:\n\n  ssh %s login < TOKEN\n\n", v.Destination(access.Me))
	}
	return cmp.Or(strings.TrimSuffix(text.String(), "\n"), "Nobody can sign in, because no issuer is valid. Tell the gateway's admin.\n")
}
