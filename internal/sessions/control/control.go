// Package control lets the user who runs a gateway list and close its open sessions, over a
// unix socket that nobody else can use. It imports nothing of Kubernetes.
//
// The gateway speaks first, and sends a greeting with its Listing. A client then hangs up, or sends one Disconnection and reads the
// reply. The first release sends only the Listing, and its client reads only that.
package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/postern-dev/postern/internal/dataplane/stream"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/sessions"
)

const timeout = 5 * time.Second

// A Listing is what one gateway has open.
type Listing struct {
	// Instance is random for each process, and names its socket.
	Instance string          `json:"instance"`
	Replica  string          `json:"replica"`
	Dir      string          `json:"dir,omitempty"` // absolute
	Open     []sessions.Open `json:"open"`
}

type greeting struct {
	Listing
	Disconnects bool `json:"disconnects,omitempty"`
}

// folders are where sockets may be: the pod's volume, or the user's own cache.
func folders() (all []string) {
	const podVolume = "/run/postern"
	if _, err := os.Stat(podVolume); err == nil {
		all = append(all, filepath.Join(podVolume, "control"))
	}
	if cache, err := os.UserCacheDir(); err == nil {
		all = append(all, filepath.Join(cache, "postern"))
	}
	return all
}

// Listen makes a gateway's socket, never under socketDir, where a grant could name it.
func Listen(ctx context.Context, instance, socketDir string) (net.Listener, error) {
	err := errors.New("there is neither /run/postern nor a cache folder outside --socket-dir")
	for _, folder := range folders() {
		on := address.Address{Path: filepath.Join(folder, instance+".sock")}
		if on.CheckUnder(socketDir) == nil {
			continue
		}
		var listener net.Listener
		listener, err = stream.Listen(ctx, on)
		if err != nil {
			continue
		}
		// The folder's mode protects the socket until its own mode is set.
		err = errors.Join(os.Chmod(folder, 0o700), os.Chmod(on.Path, 0o600)) //nolint:gosec // a folder needs the search bit
		if err == nil {
			return listener, nil
		}
		_ = listener.Close()
	}
	return nil, err
}

// Serve answers each connection until ctx ends.
func Serve(ctx context.Context, listener net.Listener, list func() Listing, disconnect DisconnectFunc) {
	var wg sync.WaitGroup
	defer wg.Wait()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	stream.Accept(listener, &wg, func(conn net.Conn) {
		defer func() { _ = conn.Close() }()
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
		_ = conn.SetDeadline(time.Now().Add(timeout))
		if json.NewEncoder(conn).Encode(greeting{Listing: list(), Disconnects: true}) == nil {
			serveDisconnection(conn, disconnect)
		}
	})
}

// sockets returns the paths of this user's sockets on this machine.
func sockets() (paths []string) {
	for _, folder := range folders() {
		entries, _ := os.ReadDir(folder) // a folder that is missing or belongs to another user has no sockets to ask
		for _, entry := range entries {
			if filepath.Ext(entry.Name()) == ".sock" {
				paths = append(paths, filepath.Join(folder, entry.Name()))
			}
		}
	}
	return paths
}

// Ask returns the listings of this user's gateways on this machine, and an error for
// those that did not answer. It removes the sockets of gateways that have exited.
func Ask(ctx context.Context) (listings []Listing, err error) {
	paths := sockets()
	listings = make([]Listing, len(paths))
	failures := make([]error, len(paths))
	var wg sync.WaitGroup
	for i, path := range paths {
		wg.Go(func() { failures[i] = ask(ctx, path, &listings[i]) })
	}
	wg.Wait()
	return slices.DeleteFunc(listings, func(l Listing) bool { return l.Instance == "" }), errors.Join(failures...)
}

func ask(ctx context.Context, path string, listing *Listing) error {
	conn, err := stream.Dial(ctx, address.Address{Path: path})
	if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, os.ErrNotExist) {
		// A new socket also refuses connections, between bind and listen, so only old ones are removed.
		if info, err := os.Stat(path); err == nil && time.Since(info.ModTime()) > timeout {
			_ = os.Remove(path)
		}
		return nil
	} else if err != nil {
		return err
	}
	defer conn.Reset()
	_ = conn.SetDeadline(time.Now().Add(timeout))
	if err := json.NewDecoder(conn).Decode(listing); err != nil {
		return fmt.Errorf("a gateway does not answer: %w", err)
	}
	return nil
}
