// Package portal is what users do for themselves, over their own SSH connection: the built-in commands, and the pages on which they
// sign in. It starts no program, and listens on no port.
package portal

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/postern-dev/postern/internal/approval"
	"github.com/postern-dev/postern/internal/dataplane/sshserver"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/issuer"
	"github.com/postern-dev/postern/internal/printable"
	"github.com/postern-dev/postern/internal/signin"
)

// A Portal implements sshserver.Portal.
type Portal struct {
	signIns   *signin.Service
	approvals *approval.Service
}

// New returns a Portal.
func New(signIns *signin.Service, approvals *approval.Service) *Portal {
	return &Portal{signIns, approvals}
}

// Visit implements sshserver.Portal.
func (p *Portal) Visit(visitor sshserver.Visitor) sshserver.Visit {
	return &visit{Visitor: visitor, signIns: p.signIns, approvals: p.approvals}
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
	signIns   *signin.Service
	approvals *approval.Service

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

func (v *visit) browserCommand(i *issuer.Issuer) string {
	return fmt.Sprintf("ssh -L %d:%s %s", i.RedirectPort, access.PortalTarget, v.Destination(access.Me))
}

// Refusal implements sshserver.Visit.
func (v *visit) Refusal() string {
	switch forPeople, forJobs := v.issuers(); {
	case forPeople != nil && forJobs != nil:
		return fmt.Sprintf("%s; to sign in, run %s and open http://localhost:%d, or in a job run login with its token", v.notSignedIn(),
			v.browserCommand(forPeople[0]), forPeople[0].RedirectPort)
	case forPeople != nil:
		return fmt.Sprintf("%s; to sign in, run %s and open http://localhost:%d", v.notSignedIn(), v.browserCommand(forPeople[0]),
			forPeople[0].RedirectPort)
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
	forPeople, forJobs := v.issuers()
	var ports []uint16
	for _, i := range forPeople {
		if !slices.Contains(ports, i.RedirectPort) {
			ports = append(ports, i.RedirectPort)
			fmt.Fprintf(&text, "To sign in, run this unless you have, and open http://localhost:%d in your browser:\n\n  %s\n\n",
				i.RedirectPort, v.browserCommand(i))
		}
	}
	if forJobs != nil {
		fmt.Fprintf(&text, "A job signs in with its token:\n\n  ssh %s login < TOKEN\n\n", v.Destination(access.Me))
	}
	return cmp.Or(strings.TrimSuffix(text.String(), "\n"), "Nobody can sign in, because no issuer is valid. Tell the gateway's admin.\n")
}
