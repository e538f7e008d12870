package stream_test

import (
	"bytes"
	"io"
	"net"
	"testing"
	"testing/synctest"

	"github.com/postern-dev/postern/internal/dataplane/stream"
)

func TestWhatIsWrittenDuringASendLeavesInOneWriteBeforeTheClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe() // where a read gets no more than one write
		conn := stream.NewBuffered(near)
		for _, text := range []string{"first", "second, ", "third"} {
			_, err := io.WriteString(conn, text)
			must(t, err)
			synctest.Wait()
		}
		go conn.Close()
		synctest.Wait()
		for _, want := range []string{"first", "second, third", ""} {
			got := make([]byte, 64)
			if n, _ := far.Read(got); string(got[:n]) != want {
				t.Errorf("read %q, want %q", got[:n], want)
			}
		}
	})
}

func TestAPeerThatDoesNotReadStallsTheWriterButNotTheClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, _ := net.Pipe()
		conn, failed := stream.NewBuffered(near), make(chan error)
		go func() {
			_, err := io.Copy(conn, io.LimitReader(bytes.NewReader(make([]byte, 1<<20)), 1<<20))
			failed <- err
		}()
		synctest.Wait()
		must(t, conn.Close())
		if <-failed == nil {
			t.Error("the connection accepted 1 MiB that nobody read")
		}
	})
}
