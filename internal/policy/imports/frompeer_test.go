package imports_test

import "testing"

func TestAPeersServiceIsReadAsPeopleWriteItOrRefused(t *testing.T) {
	for text, want := range map[string]string{
		"PG.db": "db/pg", "pg.db.svc": "db/pg", "pg.db.svc.cluster.local.": "db/pg", "db/pg": "db/pg", "svc/pg.db": "db/pg",
		"*.db.svc": "db/*", "pg.service": "service/pg", "pg.svc.svc": "svc/pg",

		"pg": "", "pg.svc": "", "svc/pg": "", "service/pg": "", "pg-0.pg.db.svc": "", "pg.svc.cluster.local": "",
		"pg.db.svc.cluster.local:5432": "", "pg.db.svc.cluster.local, redis.db": "",
	} {
		got := ""
		if imported, _ := parseFromPeer("cm", "peer", "east", "peer_service", text); imported != nil {
			got = imported.Origin.String()
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}
