package approval

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/postern-dev/postern/internal/policy/configmap"
)

const postTimeout = 10 * time.Second

// A webhook posts to the URL in a file. The URL is a secret, so no error has more of it than the host.
type webhook struct {
	file   string
	client *http.Client
}

func newWebhook(file string) webhook {
	noRedirects := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return webhook{file, &http.Client{Timeout: postTimeout, CheckRedirect: noRedirects}}
}

// A message has the fields of Slack's incoming webhooks that keep its text plain, and the request for other receivers.
type message struct {
	Text        string `json:"text"`
	Markdown    bool   `json:"mrkdwn"`
	UnfurlLinks bool   `json:"unfurl_links"`
	UnfurlMedia bool   `json:"unfurl_media"`
	Request     View   `json:"request"`
}

// Slack reads <...> as a mention or a link, even without markdown.
var slackEscapes = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")

// post reads the file each time, because the kubelet updates a mounted Secret.
func (w webhook) post(ctx context.Context, text string, about View) error {
	content, err := os.ReadFile(w.file)
	if err != nil {
		return fmt.Errorf("%w (see --approval-webhook-file)", err)
	}
	body, _ := json.Marshal(message{Text: slackEscapes.Replace(text), Request: about}) // it holds nothing that can fail
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, configmap.Word(string(content)), bytes.NewReader(body))
	if err != nil || request.URL.Host == "" || request.URL.Scheme != "https" && request.URL.Scheme != "http" {
		return fmt.Errorf("%s must hold one URL that starts with https:// or http://, and nothing else", w.file)
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := w.client.Do(request)
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	if err != nil {
		return fmt.Errorf("%s: %w", request.URL.Host, err)
	}
	_ = response.Body.Close()
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("%s answered with the status %d", request.URL.Host, response.StatusCode)
	}
	return nil
}
