package portal

import (
	"bytes"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"strings"
	"sync"
	"time"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/printable"
)

// The style and the script are put into each page, which then needs no further request.
var (
	//go:embed page/frame.html
	frameTemplates string
	//go:embed page/sections.html
	sectionTemplates string
	//go:embed page/style.css
	style string
	//go:embed page/script.js
	script string
)

var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		"style":     func() template.CSS { return template.CSS(style) }, //nolint:gosec // it is embedded
		"script":    func() template.JS { return template.JS(script) },  //nolint:gosec // it is embedded
		"printable": printable.String,
		"sentence":  sentence,
		"period":    access.FormatPeriod,
		"join":      strings.Join,
		"utc":       func(t time.Time) time.Time { return t.UTC().Truncate(time.Second) },
	}).Parse(frameTemplates + sectionTemplates))
})

var contentSecurityPolicy = sync.OnceValue(func() string {
	hash := func(text string) string {
		sum := sha256.Sum256([]byte(text))
		return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
	}
	return fmt.Sprintf("default-src 'none'; frame-ancestors 'none'; base-uri 'none'; form-action 'self'; connect-src 'self'; img-src data:; "+
		"style-src %s; script-src %s", hash(style), hash(script))
})

func render[T any](name string, data T) []byte {
	var html bytes.Buffer
	if err := templates().ExecuteTemplate(&html, name, data); err != nil { // only a mistake in a template can cause that
		return []byte(template.HTMLEscapeString("The page cannot be shown: " + err.Error()))
	}
	return html.Bytes()
}

func page[T any](status int, name string, data T) response {
	return response{status: status, body: render(name, data)}
}

// A messageView is the data of a page that only says something.
type messageView struct {
	Title, Text, Command string
	LinksBack            bool
}

func problem(status int, text string) response {
	return page(status, "message", messageView{Title: "That did not work", Text: text, LinksBack: true})
}

// sentence makes a sentence of an error's text. One that starts with a user's name or an address keeps its case.
func sentence(text string) string {
	for _, start := range []string{"a ", "for ", "it ", "no ", "only ", "revoked", "the ", "there ", "too ", "you"} {
		if strings.HasPrefix(text, start) {
			text = strings.ToUpper(text[:1]) + text[1:]
		}
	}
	return printable.String(text) + "."
}
