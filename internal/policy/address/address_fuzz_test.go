package address

import "testing"

func FuzzAnAddressReadsBackAsItself(f *testing.F) {
	for _, seed := range []string{
		"Postgres.DB.:5432", "tcp://10.0.0.1:80", "[::ffff:10.0.0.1]:22", "*:9000", "[::]:1", "localhost:1", "UNIX:///run/a",
		"unix:///a/../b", "0x7f.1:80", "5432",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, parse := range []func(string) (Address, error){Parse, ParseListen} {
			a, err := parse(text)
			if err != nil {
				continue
			}
			if (a.Path == "") == (a.Port == 0) || a.Path != "" && a.Host != "" {
				t.Fatalf("%#v is not exactly one of a socket and a port", a)
			}
			if again, err := parse(a.String()); err != nil || again != a {
				t.Fatalf("%#v reads back as %#v (%v)", a, again, err)
			}
		}
	})
}
