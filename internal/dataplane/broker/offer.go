package broker

import (
	"slices"
	"strings"
	"time"

	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/service"
)

// Offer returns the Services that are offered to the principal's site, and false if the login has lost access. Call it in InTurn.
func (l *Login) Offer() (service.Offer, bool) {
	table, problems := l.broker.conf.State.TableAndProblems(configmap.Allows)
	offer, admitted := table.OfferTo(l.who.Login, time.Now())
	offer.Partial = slices.ContainsFunc(problems, l.mayVoidGrants)
	return offer, admitted
}

// mayVoidGrants is false for a mistake that is known to be in the entry of another user.
func (l *Login) mayVoidGrants(p configmap.Problem) bool {
	return !p.Warning && (p.Path == "" || strings.HasPrefix(p.Path, l.who.User) || strings.HasPrefix(p.Path, "group:"))
}
