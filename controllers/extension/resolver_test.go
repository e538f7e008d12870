package extension

import (
	"encoding/json"
	"testing"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

func TestAGrantShowsItsSelectors(t *testing.T) {
	const text = `ann: {services: [{namespace: db, selector: a=b, ports: [pg, 80]}, {namespace: web, selector: "*"}]}`
	doc := configmap.Document{Values: []configmap.Value{{Key: access.AllowsKey, Text: text}}}
	got, err := json.Marshal(grantOf(catalog.Parser{}.Parse(configmap.Allows, doc).Entries[0]).Services)
	const want = `[{"namespace":"db","selector":"a=b","ports":["pg","80"]},{"namespace":"web","selector":"*","ports":[]}]`
	if err != nil || string(got) != want {
		t.Errorf("got %s, %v", got, err)
	}
}
