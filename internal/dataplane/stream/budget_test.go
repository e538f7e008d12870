package stream_test

import (
	"fmt"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postern-dev/postern/internal/dataplane/stream"
)

// A pipeEnd holds 1 MiB that has not been read.
type pipeEnd struct{ net.Conn }

func (pipeEnd) CloseWrite() error     { return nil }
func (p pipeEnd) Reset()              { p.Close() }
func (pipeEnd) Gone() <-chan struct{} { return nil }
func (pipeEnd) Holds() int64          { return 1 << 20 }

func TestPastItsBudgetAGroupResetsOnlyTheStreamsThatHaveStalledTheLongest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		group := stream.NewGroup(stream.Budget{Owner: "user", Bytes: 3 << 20})
		ended := make(chan string, 5)
		for _, name := range []string{"idle", "first", "second", "third", "fourth"} {
			client, near := net.Pipe()
			far, _ := net.Pipe()
			go func() {
				ended <- fmt.Sprint(name, ": ", group.Join(t.Context(), pipeEnd{near}, pipeEnd{far}, &meter{}, nil))
			}()
			if name != "idle" {
				_, err := client.Write([]byte{0})
				must(t, err)
			}
			time.Sleep(time.Second)
		}
		if len(ended) != 2 {
			t.Fatalf("%d streams were reset, want 2", len(ended))
		}
		for _, name := range []string{"first", "second"} {
			if got := <-ended; !strings.HasPrefix(got, name) || !strings.Contains(got, "the user's buffer was full") {
				t.Errorf("got %q, want the %s stream to be reset", got, name)
			}
		}
	})
}
