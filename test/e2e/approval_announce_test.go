package e2e

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/test/testbed"
)

const webhookSecret = "/services/T0/B0/s3cret"

// A chat is a webhook's receiver, which can be told to fail or to hang.
type chat struct {
	file     string
	failures atomic.Int32 // how many of the next posts fail
	hangs    atomic.Bool
	attempts atomic.Int32

	mu       sync.Mutex
	messages []chatMessage
}

type chatMessage struct {
	Text     string
	Markdown *bool `json:"mrkdwn"`
	Request  requestView
}

func startChat(t *testing.T) *chat {
	c := &chat{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		var message chatMessage
		if json.NewDecoder(request.Body).Decode(&message) != nil || request.URL.Path != webhookSecret ||
			request.Header.Get("Content-Type") != "application/json" {
			t.Errorf("the webhook got %v", request)
		}
		c.attempts.Add(1)
		switch {
		case c.hangs.Load():
			<-t.Context().Done()
		case c.failures.Add(-1) >= 0:
			w.WriteHeader(http.StatusServiceUnavailable)
		default:
			c.mu.Lock()
			defer c.mu.Unlock()
			c.messages = append(c.messages, message)
		}
	}))
	t.Cleanup(server.Close)
	c.file = testbed.TempFile(t, "url", "\ufeff"+server.URL+webhookSecret+" \r\n")
	return c
}

// waitFor returns the messages about a request, once there is one.
func (c *chat) waitFor(t *testing.T, id string) (found []chatMessage) {
	t.Helper()
	testbed.Eventually(t, "the webhook has "+id, func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, message := range c.messages {
			if message.Request.ID == id {
				found = append(found, message)
			}
		}
		return found != nil
	})
	return found
}

func (s *approvalSite) waitEvent(id string) (found corev1.Event) {
	s.t.Helper()
	testbed.Eventually(s.t, "there is an Event for "+id, func() bool {
		events, err := s.ns.Cluster.Client.CoreV1().Events(s.ns.Name).List(s.t.Context(), metav1.ListOptions{
			FieldSelector: "reason=AccessRequested,involvedObject.name=prod",
		})
		for i := 0; err == nil && i < len(events.Items); i++ {
			if found = events.Items[i]; strings.Contains(found.Message, id) {
				return true
			}
		}
		return false
	})
	return found
}

func TestApproversHearOfARequestOnceAndItsReasonStaysText(t *testing.T) {
	t.Parallel()
	chat := startChat(t)
	s := newApprovalPair(t, byDBA, "--approval-webhook-file", chat.file)
	chat.failures.Store(2)
	id := s.ask(s.at(s.other, "ann"), "--reason <!channel> <https://example.com|a> \x1b[2J\u202e\nRequest forged")
	message := chat.waitFor(t, id)[0]
	if !strings.Contains(message.Text, "&lt;!channel&gt;") || strings.ContainsAny(message.Text, "<>") ||
		strings.Count(message.Text, "\n") != 1 || message.Markdown == nil || *message.Markdown ||
		!strings.Contains(message.Text, "approve "+id) {
		t.Errorf("the message is %+v", message)
	}
	s.leader.WaitLog("cannot post a request", "status 503")
	s.other.Stdout.WaitFor(requestEvent("request", id)...)
	bob := s.at(s.leader, "bob")
	for _, shown := range []string{
		message.Text, s.waitEvent(id).Message, bob.MustRun("requests", ""), bob.MustRun("requests -o json", ""), s.other.Stdout.String(),
	} {
		isControl := func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }
		if !strings.Contains(shown, "[2J") || strings.Contains(shown, "\nRequest forged") || strings.ContainsFunc(shown, isControl) {
			t.Errorf("the reason is shown as %q", shown)
		}
	}
	if strings.Contains(s.leader.Stderr.String(), "s3cret") || s.other.Metric(`postern_webhook_posts_total{result="ok"}`) != 0 {
		t.Error("the URL was logged, or the follower has posted")
	}

	testbed.Eventually(t, "the request is marked", func() bool {
		return strings.Contains(s.leasesWith("postern.dev/record-of")[0].Annotations["postern.dev/record"], `"announced":true`)
	})
	s.leader.Restart()
	chat.waitFor(t, s.ask(s.at(s.other, "ann"), "--reason after a new election"))
	if repeated := chat.waitFor(t, id); len(repeated) != 1 {
		t.Errorf("the request was posted %d times", len(repeated))
	}
}

func TestAWebhookThatHangsDelaysNothing(t *testing.T) {
	t.Parallel()
	chat := startChat(t)
	chat.hangs.Store(true)
	s := newApprovalPair(t, byDBA, "--approval-webhook-file", chat.file)
	ann := s.at(s.leader, "ann")
	s.ask(ann, "--reason first")
	testbed.Eventually(t, "a post hangs", func() bool { return chat.attempts.Load() == 1 })
	id := s.ask(ann, "--reason second")
	s.waitEvent(id)
	s.at(s.leader, "bob").MustRun("approve "+id, "")
	stream := s.reachDB(ann)
	s.ns.Delete(t, "prod")
	stream.WaitClosed()
	s.waitNoRecords()
}
