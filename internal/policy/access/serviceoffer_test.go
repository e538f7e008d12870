package access

import (
	"fmt"
	"strings"
	"testing"

	"github.com/postern-dev/postern/internal/policy/service"
)

func (c *cluster) offer() string {
	login, _ := NewLogin("ann", key("ann"), office)
	offer, admitted := c.OfferTo(login, noon)
	if !admitted {
		return "refused"
	}
	var parts []string
	for _, offered := range offer.Services {
		text := offered.Origin().String()
		for _, port := range offered.Ports {
			text += fmt.Sprint(":", port.Number)
		}
		for _, member := range offered.Members {
			text += " " + member.Name
		}
		parts = append(parts, text)
	}
	for _, namespace := range offer.Unread {
		parts = append(parts, "unread "+namespace)
	}
	return strings.Join(parts, ", ")
}

func TestASiteIsOfferedWhatItsUserIsGranted(t *testing.T) {
	for entry, want := range map[string]string{
		`services: [{namespace: db, selector: access=dev}]`:                          "db/pg:5432 pg-0 pg-1, db/web:80:81",
		`services: [{namespace: db, selector: access=dev, ports: [http]}]`:           "db/web:80",
		`services: [{namespace: db, selector: access=dev}], deny: ["web.db.svc:81"]`: "db/pg:5432 pg-0 pg-1, db/web:80",
		`services: [{namespace: far, selector: "*"}]`:                                "unread far",
		`dial: ["wiki:80", "web.db:*", "gone.db.svc:80", "example.com:443"]`:         "db/web:80:81, gw/wiki:80",
		`dial: ["web.far.svc:80", "web.far.svc:81", "web.far.svc.cluster.local:80"]`: "far/web:80:81",
		`dial: ["*.db.svc:90"]`:                            "db/twin:90",
		`dial: ["wiki:80"], expires: 2020-01-01T00:00:00Z`: "",
		`dial: ["wiki:80"], when: "false"`:                 "",
		`dial: ["wiki:80"], approval: {by: [self]}`:        "",
		`dial: ["wiki:80"], locked: true`:                  "refused",
	} {
		if got := newCluster("ann: {" + entry + "}").offer(); got != want {
			t.Errorf("%s: got %q, want %q", entry, got, want)
		}
	}
}

func TestAServiceIsStillOfferedWhenAnImportWantsItsName(t *testing.T) {
	c := newCluster(`ann: {dial: ["web.db:80"]}`)
	c.Imports = map[service.Name]bool{nameOf("db/web"): true}
	if got := c.offer(); got != "db/web:80" {
		t.Errorf("got %q", got)
	}
}

func TestAnImportIsNotOfferedOn(t *testing.T) {
	c := newCluster(`ann: {dial: ["wiki:80", "twin.db:90", "web.db:80"]}`)
	c.editService("gw/wiki", NobodyAffected, func(s *service.Service) { s.Labels = map[string]string{service.GatewayLabel: "postern"} })
	c.editService("db/twin", NobodyAffected, func(s *service.Service) { s.Labels = map[string]string{service.GatewayLabel: "another"} })
	if got := c.offer(); got != "db/web:80" {
		t.Errorf("got %q", got)
	}
}
