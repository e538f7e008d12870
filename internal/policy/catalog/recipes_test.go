package catalog

import (
	"encoding/json"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/issuer"
)

// A recipeSample is what one provider says of a user, and what its recipe must make of that.
type recipeSample struct {
	claims string
	user   string
	groups []string
	// Each stranger replaces some of the claims. null removes one.
	strangers []string
}

// recipeSamples are by the name of the recipe's ConfigMap.
var recipeSamples = map[string]recipeSample{
	"keycloak": {
		claims: `{"sub": "5b1c", "email": "alice@corp.example", "email_verified": true, "groups": ["/postern-users", "/platform/SRE Team"]}`,
		user:   "alice@corp.example", groups: []string{"platform.SRE-Team", "postern-users"},
		strangers: []string{
			`{"email": "alice@notcorp.example"}`, `{"email_verified": false}`, `{"groups": ["/guests/postern-users"]}`, `{"groups": null}`,
		},
	},
	"dex": {
		claims: `{"sub": "CgVhbGljZQ", "email": "Alice@Corp.example", "email_verified": true, "groups": ["postern-users", "corp:db admins"],
			"federated_claims": {"connector_id": "ldap", "user_id": "alice"}}`,
		user: "alice@corp.example", groups: []string{"corp.db-admins", "postern-users"},
		strangers: []string{
			`{"federated_claims": {"connector_id": "github", "user_id": "7"}}`, `{"email": "alice@notcorp.example"}`,
			`{"email_verified": false}`, `{"groups": ["sales"]}`,
		},
	},
	"okta": {
		claims: `{"sub": "00u1", "email": "alice@corp.example", "email_verified": true, "groups": ["Everyone", "postern-users", "SRE Team"]}`,
		user:   "alice@corp.example", groups: []string{"Everyone", "SRE-Team", "postern-users"},
		strangers: []string{`{"email": "alice@notcorp.example"}`, `{"email_verified": false}`, `{"groups": ["Everyone"]}`},
	},
	"entra": {
		claims: `{"sub": "AAAAq1", "tid": "11111111-2222-3333-4444-555555555555", "preferred_username": "Alice@corp.example",
			"email": "other@corp.example", "roles": ["postern-user"], "groups": ["0f8c1d52-6a3e-4b7f-9c21-5d4e8a7b3c10"]}`,
		user: "alice@corp.example", groups: []string{"0f8c1d52-6a3e-4b7f-9c21-5d4e8a7b3c10"},
		strangers: []string{
			`{"tid": "9188040d-6c67-4c5b-b112-36a304b66dad"}`, `{"preferred_username": "guest@partner.example"}`, `{"roles": null}`,
			`{"roles": ["reader"]}`,
		},
	},
	"google": {
		claims:    `{"sub": "1076915035", "hd": "corp.example", "email": "alice@corp.example", "email_verified": true}`,
		user:      "alice@corp.example",
		strangers: []string{`{"hd": null}`, `{"hd": "other.example"}`, `{"email": "alice@gmail.com"}`, `{"email_verified": false}`},
	},
	"github": {
		claims: `{"sub": "repo:Corp/shop:ref:refs/heads/main", "repository": "Corp/shop", "repository_owner": "Corp",
			"repository_owner_id": "123456", "ref": "refs/heads/main", "event_name": "push"}`,
		user:      "github.corp.shop",
		strangers: []string{`{"repository_owner_id": "999"}`, `{"ref": "refs/heads/topic"}`, `{"event_name": "pull_request_target"}`},
	},
	"gitlab": {
		claims: `{"sub": "project_path:corp/shop:ref_type:branch:ref:main", "namespace_id": "72", "project_id": "20",
			"project_path": "corp/shop", "ref": "main", "ref_protected": "true"}`,
		user:      "gitlab.corp.shop",
		strangers: []string{`{"namespace_id": "73"}`, `{"ref_protected": "false"}`},
	},
	"cluster": {
		claims: `{"sub": "system:serviceaccount:ci:deployer", "aud": ["postern"],
			"kubernetes.io": {"namespace": "ci", "serviceaccount": {"name": "deployer"}}}`,
		user:      "sa.ci.deployer",
		strangers: []string{`{"sub": "system:serviceaccount:ci:default"}`, `{"sub": "system:serviceaccount:other:deployer"}`},
	},
}

func TestEachProviderRecipeNamesItsUserAndRefusesStrangers(t *testing.T) {
	table := documentedIssuers(t)
	if got, want := len(table.Issuers()), len(recipeSamples); got != want {
		t.Errorf("the page has %d issuers, and there are %d samples", got, want)
	}
	for name, sample := range recipeSamples {
		t.Run(name, func(t *testing.T) {
			by := table.Issuer(name)
			if by == nil || by.Invalid {
				t.Fatal("the page has no valid issuer of that name")
			}
			now := time.Now()
			signIn := &access.SignIn{Issuer: name, Binding: by.Binding(), User: sample.user, Claims: []byte(sample.claims), Since: now}
			signedIn, err := table.Judge(signIn, now)
			if err != nil || !slices.Equal(signedIn.Groups, sample.groups) || signedIn.Ignored != nil {
				t.Errorf("got the groups %q (ignored: %q) and the error %v, want %q", signedIn.Groups, signedIn.Ignored, err, sample.groups)
			}
			for _, stranger := range sample.strangers {
				user, err := access.UserFor(by, replaceClaims(t, sample.claims, stranger))
				if err == nil || !strings.Contains(err.Error(), "do not meet require") {
					t.Errorf("%s: got the user %q and the error %v, want a refusal by require", stranger, user, err)
				}
			}
		})
	}
}

// documentedIssuers returns a table with every ConfigMap of docs/providers.md.
func documentedIssuers(t *testing.T) *access.Table {
	t.Helper()
	page, err := os.ReadFile("../../../docs/providers.md")
	if err != nil {
		t.Fatal(err)
	}
	table := access.NewTable()
	for _, block := range regexp.MustCompile("(?s)```yaml\n(apiVersion: .*?)```").FindAllSubmatch(page, -1) {
		var object corev1.ConfigMap
		if err := yaml.UnmarshalStrict(block[1], &object); err != nil {
			t.Fatalf("%v in\n%s", err, block[1])
		}
		item := Parser{}.Parse(configmap.KindOf(object.Labels[configmap.DefaultLabelKey]), DocumentOf(&object))
		if len(item.Problems) > 0 {
			t.Errorf("%s has the problems %v", item.Name, item.Problems)
		}
		item.PutInto(table, func(string) {})
	}
	return table
}

func replaceClaims(t *testing.T, original, replacements string) json.RawMessage {
	t.Helper()
	claims := issuer.Claims{}
	for _, text := range []string{original, replacements} {
		if err := json.Unmarshal([]byte(text), &claims); err != nil {
			t.Fatal(err)
		}
	}
	maps.DeleteFunc(claims, func(_ string, value json.RawMessage) bool { return string(value) == "null" })
	encoded, err := json.Marshal(claims)
	if err != nil {
		t.Fatal(err)
	}
	return encoded
}
