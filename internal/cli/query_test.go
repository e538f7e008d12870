package cli

import (
	"errors"
	"testing"

	"github.com/postern-dev/postern/internal/policy/configmap"
)

func TestAnAnswerAboutTheWrongNamespaceSaysSo(t *testing.T) {
	s := newSite(t, "east")
	if err := (Query{Source: Source{Cluster: s.cluster}}).CanI(t.Context(), s.console(""), "nina", "db:1"); !errors.Is(err, ErrNo) {
		t.Errorf("got %v", err)
	}
	assertPrinted(t, &s.err, "no gateway is running in namespace gate of context east")
	assertPrinted(t, &s.err, "nina has no key and no grant in namespace gate")
}

func TestAnAnswerNamesThePrincipalThatItNeeds(t *testing.T) {
	s := newSite(t, "east", replica(0),
		configMap("ca", configmap.Authorized, map[string]string{
			"user": "*", "groups": "dba", "authorized_keys": `cert-authority,principals="dba" ` + publicKeyLine,
		}),
		configMap("team", configmap.Allows, map[string]string{"allows": "group:dba: {dial: [db:1]}"}))
	query := Query{Source: Source{Cluster: s.cluster}}
	succeed(t, query.CanI(t.Context(), s.console(""), "nina", "db:1"))
	assertPrinted(t, &s.out, "yes, with the principal dba: ")
	succeed(t, query.WhoCan(t.Context(), s.console(""), "db:1"))
	assertPrinted(t, &s.out, " maybe ")

	query.Principals = []string{"dev"}
	succeed(t, query.WhoCan(t.Context(), s.console(""), "db:1"))
	assertPrinted(t, &s.err, "nobody may dial db:1, according to the ConfigMaps in namespace gate of context east")
}
