package signin

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

// A browser is headless Chromium, driven by testdata/browser.cjs.
type browser struct {
	t       *testing.T
	process *testbed.Process
	input   io.Writer
	steps   int
}

func startBrowser(t *testing.T) *browser {
	t.Helper()
	cmd := testbed.Command(testbed.Tool(t, "oidc-node"), "testdata/browser.cjs", testbed.Program(t, "chromium"), t.TempDir())
	cmd.Env = append(os.Environ(), testbed.HomeEnv(t)...)
	input, err := cmd.StdinPipe()
	must(t, err)
	b := &browser{t: t, process: testbed.Start(t, cmd), input: input}
	t.Cleanup(func() { // Chromium must have stopped writing its profile before that is removed
		input.Close()
		testbed.Within(t, 4*testbed.Patience, "the browser has exited", func() bool { return !b.process.Running() })
	})
	return b
}

// A tab has a session of its own.
type tab struct {
	*browser
	name string
}

func (b *browser) open(name, url string) tab {
	b.t.Helper()
	page := tab{b, name}
	page.do("open", url)
	return page
}

// do runs one of the steps in browser.cjs, and returns its result.
func (p tab) do(step, argument string) string {
	p.t.Helper()
	p.steps++
	must(p.t, json.NewEncoder(p.input).Encode(struct {
		Number   int    `json:"number"`
		Tab      string `json:"tab"`
		Step     string `json:"step"`
		Argument string `json:"argument"`
	}{p.steps, p.name, step, argument}))
	start := fmt.Sprintf(`{"number":%d,`, p.steps)
	testbed.Within(p.t, 4*testbed.Patience, step+" "+argument, func() bool { return p.process.Stdout.Contains(start) })
	var answer struct{ Result, Error string }
	if must(p.t, json.Unmarshal([]byte(p.process.Stdout.WaitFor(start)), &answer)); answer.Error != "" {
		p.t.Fatalf("%s %s: %s", step, argument, answer.Error)
	}
	return answer.Result
}

// text returns what an element says, in one line.
func (p tab) text(selector string) string {
	p.t.Helper()
	return strings.Join(strings.Fields(p.do("evaluate", fmt.Sprintf("document.querySelector(%q)?.textContent", selector))), " ")
}

func (p tab) waitText(selector, want string) {
	p.t.Helper()
	testbed.Retry(p.t, selector+" says "+want, func() (bool, error) {
		if got := p.text(selector); !strings.Contains(got, want) {
			return false, fmt.Errorf("it says %.500q", got)
		}
		return true, nil
	})
}

func (p tab) assert(expression, want string) {
	p.t.Helper()
	if got := p.do("evaluate", expression); got != want {
		p.t.Errorf("%s is %q, want %q", expression, got, want)
	}
}

func (p tab) fill(selector, text string) {
	p.t.Helper()
	p.do("focus", selector)
	p.do("type", text)
}

// checkLooks saves a picture at each size and in each theme, which go test -artifacts keeps. Nothing may be wider than the window.
func (p tab) checkLooks(name string) {
	p.t.Helper()
	for _, look := range [][2]string{{"400", "light"}, {"400", "dark"}, {"1400", "dark"}, {"1400", "light"}} {
		p.do("resize", look[0])
		p.do("theme", look[1])
		p.assert("document.documentElement.scrollWidth <= innerWidth", "true")
		p.do("screenshot", filepath.Join(p.t.ArtifactDir(), name+"-"+look[0]+"-"+look[1]+".png"))
	}
	if errors := p.do("errors", ""); errors != "" {
		p.t.Errorf("the page has errors: %s", errors)
	}
}
