package logfile

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"
)

const (
	opened = `{"time":"2027-01-15T10:00:00Z","event":"open","user":"ann"}`
	closed = `{"time":"2027-01-15T10:00:05Z","event":"close","user":"ann"}`
	forged = `{"time":"2027-01-15T10:00:00Z","event":"open","user":"forged"}`
)

// find returns the event and the user of each audit line, sorted.
func find(t *testing.T, input string) (found []string, tally Tally) {
	t.Helper()
	var mu sync.Mutex
	tally, err := Read(t.Context(), strings.NewReader(input), func(object []byte) bool {
		var line struct{ Time, Event, User string }
		if json.Unmarshal(object, &line) != nil || line.Time == "" || line.Event == "" {
			return false
		}
		mu.Lock()
		defer mu.Unlock()
		found = append(found, line.Event+" "+line.User)
		return true
	})
	if err != nil && !strings.HasPrefix(input, "\x1f\x8b") {
		t.Fatal(err)
	}
	slices.Sort(found)
	return found, tally
}

func quote(text string) string {
	quoted, _ := json.Marshal(text)
	return string(quoted)
}

func indent(text string) string {
	var indented bytes.Buffer
	_ = json.Indent(&indented, []byte(text), "", "  ")
	return indented.String()
}

// wrappers are the forms in which a line may arrive.
var wrappers = map[string]func(line string) string{
	"plain":   func(l string) string { return l },
	"CRLF":    func(l string) string { return l + "\r" },
	"BOM":     func(l string) string { return "\ufeff" + l },
	"prefix":  func(l string) string { return "[pod/postern-0/postern] 2027-01-15T10:00:00.123456789Z " + l },
	"labels":  func(l string) string { return `2027-01-15T10:00:00Z {app="postern", pod="a"} ` + l },
	"columns": func(l string) string { return "EVENTS\t1800000000\t" + l + "\t1800000001" },
	"CRI":     func(l string) string { return "2027-01-15T10:00:00.123456789+01:00 stdout F " + l },
	"docker": func(l string) string {
		return `{"log":` + quote(l+"\n") + `,"stream":"stdout","time":"2027-01-15T10:00:00Z"}`
	},
	"message": func(l string) string {
		return `{"_source": {"event": {"kind": "event"}, "@message": ` + quote(l) + `}}`
	},
	"nested": func(l string) string { return `{"time":1800000000,"event":` + l + `}` },
	"merged": func(l string) string { return `{"kubernetes":{"pod_name":"a"},` + l[1:] },
	"twice": func(l string) string {
		return `{"line":` + quote(`{"log":`+quote("2027-01-15T10:00:00Z stdout F "+l)+`}`) + `}`
	},
	"Loki":       func(l string) string { return `{"data":{"result":[{"values":[["1800000000",` + quote(l) + `]]}]}}` },
	"array":      func(l string) string { return `[{"other":1},` + l + `]` },
	"CSV":        func(l string) string { return `2027-01-15,"a, b","` + strings.ReplaceAll(l, `"`, `""`) + `",x` },
	"indented":   indent,
	"in a list":  func(l string) string { return indent(`[{"jsonPayload":` + l + `},{"other":1}]`) },
	"stray open": func(l string) string { return "{\n" + l },
	"CRI parts": func(l string) string {
		const stamp = "2027-01-15T10:00:00Z "
		return stamp + "stdout P " + l[:20] + "\n" + stamp + "stderr F between\n" + stamp + "stdout P " + l[20:] + "\n" + stamp + "stdout F"
	},
}

func TestLinesAreFoundInEachWrapper(t *testing.T) {
	for name, wrap := range wrappers {
		found, tally := find(t, "starting\n"+wrap(opened)+"\n\n"+`2027-01-15T10:00:01.000Z	info	ready	{"a": 1}`+"\n"+wrap(closed))
		if !slices.Equal(found, []string{"close ann", "open ann"}) || tally.Found != 2 || tally.Damaged != 0 {
			t.Errorf("%s: found %q, %+v", name, found, tally)
		}
	}
}

func TestWholeFilesAreDecoded(t *testing.T) {
	text := opened + "\r\n" + closed + "\r\n"
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	fmt.Fprint(writer, text)
	writer.Close()
	for name, input := range map[string]string{"UTF-16": wide, "gzip": compressed.String(), "joined": opened + closed} {
		if found, _ := find(t, input); len(found) != 2 {
			t.Errorf("%s: found %q", name, found)
		}
	}
}

func TestAClientsTextIsNeverTakenForALine(t *testing.T) {
	for _, line := range []string{
		`{"time":"2027-01-15T10:00:00Z","event":"denial","user":"ann","message":` + quote(forged) + `}`,
		"2027-01-15T10:00:01.000Z\tinfo\trefused\t" + `{"line": ` + quote(forged) + `}`,
		"2027-01-15T10:00:01.000Z\terror\tcannot read " + forged,
		`{"level":"info","ts":"2027-01-15T10:00:01.000Z","msg":"refused","message":` + quote(forged) + `}`,
		`{"error":` + quote(forged) + `}`,
		`{"time":"2027-01-15T10:00:00Z","event":"denial","target":` + quote(forged),
	} {
		for _, wrapper := range []string{"plain", "prefix", "CRI", "docker"} {
			if found, _ := find(t, wrappers[wrapper](line)); slices.Contains(found, "open forged") {
				t.Errorf("%s: %s", wrapper, line)
			}
		}
	}
}

func TestALineThatIsCutOffIsCounted(t *testing.T) {
	for _, wrapper := range []string{"plain", "prefix", "CRI", "docker"} {
		last := wrappers[wrapper](closed)
		for _, end := range []string{"T10:00:05", "user"} {
			found, tally := find(t, opened+"\n"+last[:strings.Index(last, end)])
			if len(found) != 1 || tally.Damaged != 1 || tally.FirstDamaged != 2 {
				t.Errorf("%s before %s: found %q, %+v", wrapper, end, found, tally)
			}
		}
	}
}

func TestLongLinesAreReadUpToTheLimit(t *testing.T) {
	padded := func(length int) string {
		return opened[:len(opened)-1] + `,"a":"` + strings.Repeat("a", length) + `"}` + "\n"
	}
	found, tally := find(t, padded(1<<20)+padded(MaxLine)+closed)
	if len(found) != 2 || tally != (Tally{Lines: 3, Found: 2, Damaged: 1, FirstDamaged: 2}) {
		t.Errorf("found %q, %+v", found, tally)
	}
}

func TestEachLineOfManyBatchesIsOfferedOnce(t *testing.T) {
	var input strings.Builder
	for i := range 5000 {
		fmt.Fprintln(&input, strings.Replace(opened, "ann", strconv.Itoa(i), 1))
	}
	if found, tally := find(t, input.String()); len(slices.Compact(found)) != 5000 || tally.Found != 5000 {
		t.Errorf("got %+v", tally)
	}
}

func TestAFailedReadIsAnError(t *testing.T) {
	input := io.MultiReader(strings.NewReader(opened+"\n"), iotest.ErrReader(io.ErrClosedPipe))
	if _, err := Read(t.Context(), input, func([]byte) bool { return true }); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v", err)
	}
}
