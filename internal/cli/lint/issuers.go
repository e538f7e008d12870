package lint

import (
	"strings"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/issuer"
)

// checkIssuers warns of pairs of issuers that weaken each other, at the later of the two.
func (l *linter) checkIssuers() {
	issuers := l.Table.Issuers()
	for i, later := range issuers {
		for _, earlier := range issuers[:i] {
			if !later.Invalid && !earlier.Invalid {
				l.checkIssuerPair(later, earlier)
			}
		}
	}
}

func (l *linter) checkIssuerPair(this, other *issuer.Issuer) {
	if naming(this) == naming(other) {
		l.add(this.Name, configmap.Place{Key: issuer.UserKey}, true,
			"%s can give the same names, whose holders then share their grants (add a prefix to one, unless require keeps them apart)", other.Name)
	}
	if !this.ForJobs() && !other.ForJobs() && this.RedirectPort == other.RedirectPort {
		l.add(this.Name, configmap.Place{Key: issuer.RedirectPortKey}, true,
			"%s has port %d too, so one provider may obtain a code of the other (give each its own)", other.Name, this.RedirectPort)
	}
	jobs, people := this, other
	if !jobs.ForJobs() {
		jobs, people = other, this
	}
	if jobs.ForJobs() && jobs.URL == people.URL && jobs.Audience == people.ClientID {
		l.add(jobs.Name, configmap.Place{Key: issuer.AudienceKey}, true,
			"is the client_id of %s, and a token for a client_id never signs a job in (choose another audience)", people.Name)
	}
}

// naming returns an issuer's expression for users, without the differences that leave names in lower case alike.
func naming(by *issuer.Issuer) string {
	return strings.NewReplacer(".lowerAscii()", "", "'", `"`).Replace(strings.Join(strings.Fields(by.UserText), ""))
}

func (l *linter) checkNamedIssuers(item catalog.Item) {
	if item.Authorized == nil {
		return
	}
	for _, name := range item.Authorized.Issuers {
		if l.Table.Issuer(name) == nil {
			l.add(item.Name, configmap.Place{Key: access.IssuersKey}, true, "there is no issuer named %.80q", name)
		}
	}
}
