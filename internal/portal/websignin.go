package portal

import (
	"cmp"
	"context"
	"crypto/subtle"
	"fmt"
	"net/http"
	"net/url"
	"slices"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/signin"
)

// maxFlows is how many sign-ins one connection may have begun, as in several tabs.
const maxFlows = 4

// A guestView is the data of the page that a guest gets.
type guestView struct {
	Status, Key string
	Issuers     []string
}

func (v *visit) guestPage() response {
	view := guestView{Status: sentence(v.notSignedIn()), Key: v.holder().Fingerprint, Issuers: v.issuerNames()}
	return page(http.StatusOK, "guest", view)
}

func (v *visit) issuerNames() (names []string) {
	forPeople, _ := v.issuers()
	for _, i := range forPeople {
		names = append(names, i.Name)
	}
	return names
}

func (v *visit) beginSignIn(ctx context.Context, request *http.Request) response {
	// Another site must not start a sign-in: the provider may finish it without showing anything.
	if site := request.Header.Get("Sec-Fetch-Site"); site != "" && site != "same-origin" && site != "none" {
		return response{status: http.StatusSeeOther, location: "/"}
	}
	name := request.URL.Query().Get("issuer")
	if forPeople, _ := v.issuers(); name == "" && len(forPeople) == 1 {
		name = forPeople[0].Name
	}
	if i := v.signIns.Table().Issuer(name); i != nil && i.ClientID != "" && portOf(request) != i.RedirectPort {
		return problem(http.StatusBadRequest,
			fmt.Sprintf("The provider sends your browser back to port %d. Forward that port instead: %s", i.RedirectPort,
				v.browserCommand(i.RedirectPort, access.Me)))
	}
	flow, err := v.signIns.Begin(ctx, v.holder(), name)
	if err != nil {
		return problem(http.StatusBadGateway, sentence(err.Error()))
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.flows = append(v.flows[max(0, len(v.flows)-maxFlows+1):], flow)
	return response{status: http.StatusFound, location: flow.URL}
}

// takeFlow returns nil if the connection has no flow with that state and port. An answer at another port is from another provider.
func (v *visit) takeFlow(state string, port uint16) *signin.Flow {
	v.mu.Lock()
	defer v.mu.Unlock()
	i := slices.IndexFunc(v.flows, func(f *signin.Flow) bool { return subtle.ConstantTimeCompare([]byte(f.State), []byte(state)) == 1 })
	if i < 0 || v.flows[i].Port != port {
		return nil
	}
	flow := v.flows[i]
	v.flows = slices.Delete(v.flows, i, i+1)
	return flow
}

func (v *visit) finishSignIn(ctx context.Context, request *http.Request) response {
	query := request.URL.Query()
	signedIn, err := v.signIns.Finish(ctx, v.holder(), v.takeFlow(query.Get("state"), portOf(request)), query)
	if err != nil {
		return problem(http.StatusForbidden, "You were not signed in: "+err.Error()+".")
	}
	v.SignedIn()
	text := fmt.Sprintf("Signed in as %s. Until the sign-in ends, log in with: ssh %s", signedIn.User, v.Destination(signedIn.User))
	if admitted := v.Admitted(); admitted == nil || admitted.User() != signedIn.User { // the connection is somebody else's
		return page(http.StatusOK, "message", messageView{Title: "Signed in", Text: text})
	}
	return v.userPage(text)
}

func (v *visit) postSignOut(ctx context.Context, _ *http.Request) response {
	user := v.holder().User
	if _, err := v.runLogout(ctx, call{}); err != nil {
		return problem(http.StatusConflict, sentence(err.Error()))
	}
	return page(http.StatusOK, "message", messageView{
		Title: "Signed out", Text: user + " is signed out, and this key's connections are closed. To sign in again, run:",
		Command: v.browserCommand(v.pagePorts()[0], access.Me),
	})
}

// portOf returns the port that the browser has asked at, or 0.
func portOf(request *http.Request) uint16 {
	port, _ := address.Port(cmp.Or((&url.URL{Host: request.Host}).Port(), "80"))
	return port
}
