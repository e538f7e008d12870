package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/postern-dev/postern/internal/dataplane/stream"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/sessions"
)

// A UID names one session among those of all replicas, also across restarts.
type UID struct {
	Instance string
	ID       uint64
}

func (u UID) String() string { return u.Instance + "-" + strconv.FormatUint(u.ID, 10) }

var uidText = regexp.MustCompile(`^([A-Z0-9]+)-([0-9]{1,19})$`)

// ParseUID reads what String returns, in any letter case.
func ParseUID(text string) (UID, error) {
	parts := uidText.FindStringSubmatch(strings.ToUpper(strings.TrimSpace(text)))
	if parts == nil {
		return UID{}, fmt.Errorf("%.80q is not an ID such as Q7ZK2M4XW3AB-17 (see the column ID of postern who, or uid in its JSON)", text)
	}
	id, err := strconv.ParseUint(parts[2], 10, 64)
	return UID{parts[1], id}, err
}

// A Disconnection asks a gateway to close one session. Author and Reason are the caller's claims, for the audit log.
type Disconnection struct {
	ID     uint64 `json:"disconnect"`
	Author string `json:"author"`
	Reason string `json:"reason,omitempty"`
}

// A DisconnectFunc carries out a Disconnection.
type DisconnectFunc func(id uint64, author, reason string) error

type reply struct {
	Error string `json:"error,omitempty"`
}

// ErrCannotDisconnect is the answer for a gateway of the first release.
var ErrCannotDisconnect = errors.New(
	"it runs a release that cannot disconnect (upgrade it, or close all of the user's connections with postern lock and unlock)")

func serveDisconnection(conn net.Conn, disconnect DisconnectFunc) {
	const longest = 64 << 10
	var request Disconnection
	if json.NewDecoder(io.LimitReader(conn, longest)).Decode(&request) != nil {
		return // most clients want only the listing
	}
	var answer reply
	if err := disconnect(request.ID, request.Author, request.Reason); err != nil {
		answer.Error = err.Error()
	}
	_ = json.NewEncoder(conn).Encode(answer)
}

// Disconnect closes a session of a gateway on this machine.
func Disconnect(ctx context.Context, instance string, request Disconnection) error {
	paths := sockets()
	i := slices.IndexFunc(paths, func(path string) bool { return filepath.Base(path) == instance+".sock" })
	if i < 0 {
		return errors.New("it has exited")
	}
	conn, err := stream.Dial(ctx, address.Address{Path: paths[i]})
	if err != nil {
		return err
	}
	defer conn.Reset()
	_ = conn.SetDeadline(time.Now().Add(timeout))
	var hello greeting
	decoder := json.NewDecoder(conn)
	if err := decoder.Decode(&hello); err != nil {
		return fmt.Errorf("it does not answer: %w", err)
	}
	if !hello.Disconnects {
		return ErrCannotDisconnect
	}
	var answer reply
	err = json.NewEncoder(conn).Encode(request)
	if err == nil {
		err = decoder.Decode(&answer)
	}
	switch {
	case err != nil:
		return fmt.Errorf("it did not confirm the cut (see postern who): %w", err)
	case answer.Error != "":
		return errors.New(answer.Error)
	}
	return nil
}

// Find returns the session with an ID.
func (l Listing) Find(id uint64) (open sessions.Open, found bool) {
	if i := slices.IndexFunc(l.Open, func(o sessions.Open) bool { return o.ID == id }); i >= 0 {
		return l.Open[i], true
	}
	return open, false
}
