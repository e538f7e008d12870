package soak

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/test/testbed"
)

// The ConfigMaps that the editor rewrites.
const guestKeys, guestGrant = "guest-keys", "guest-grant"

// An editor grants access to one guest after another, and revokes each. No name is reused, so a revocation is permanent.
type editor struct {
	*site

	turn    sync.Mutex // held for each guest, and while suspended
	revoked []visit    // that their replica has yet to report as enforced
}

// A visit is a guest's stream at one replica.
type visit struct {
	guest   string
	replica *replica
	conn    net.Conn
	logOut  func()
	// The edit that revoked it.
	kind    string
	version uint64
}

func (e *editor) run(ctx context.Context) {
	for n := 0; pause(ctx, pace); n++ {
		e.grantAndRevoke(ctx, n)
	}
	e.suspend()()
}

// suspend waits until the current guest is revoked, and forgets the revocations that have not been reported.
func (e *editor) suspend() (resume func()) {
	e.turn.Lock()
	for _, v := range e.revoked {
		v.logOut()
	}
	e.revoked = nil
	return e.turn.Unlock
}

func (e *editor) grantAndRevoke(ctx context.Context, n int) {
	e.turn.Lock()
	defer e.turn.Unlock()
	guest := fmt.Sprint("guest", n)
	e.write(ctx, testbed.Authorized(guestKeys, guest, e.key.Line))
	e.write(ctx, testbed.Allows(guestGrant, "%s: {dial: [%q]}", guest, e.echo.Addr))
	pause(ctx, 5*pace) // a replica that is slower than this misses the guest, and gets a later one
	var visits []visit
	for _, r := range e.replicas {
		if v, ok := e.visit(guest, r); ok {
			visits = append(visits, v)
		}
		e.askForWhatWasNeverGranted(r)
	}

	revocations := []*corev1.ConfigMap{
		testbed.Allows(guestGrant, "{}"),
		testbed.Authorized(guestKeys, "nobody", e.key.Line),
		testbed.Allows(guestGrant, "%s: {dial: [%q], locked: true}", guest, e.echo.Addr),
		testbed.Allows(guestGrant, "%s: {dial: [%q], deny: [%[2]q]}", guest, e.echo.Addr),
	}
	revocation := revocations[n%len(revocations)]
	version := e.write(ctx, revocation)
	for _, v := range visits {
		v.kind, v.version = revocation.Labels[testbed.LabelKey], version
		e.revoked = append(e.revoked, v)
	}
	pause(ctx, 5*pace) // or the next guest's edits would do this one's work
	e.checkRevoked(ctx)
}

// write retries while the API server is unreachable, and returns the resulting resourceVersion.
func (e *editor) write(ctx context.Context, configMap *corev1.ConfigMap) uint64 {
	for {
		written, err := e.ns.ConfigMaps().Update(ctx, configMap, metav1.UpdateOptions{})
		if err == nil {
			return parseVersion(written.ResourceVersion)
		}
		if !pause(ctx, 5*pace) {
			return 0
		}
	}
}

func parseVersion(text string) uint64 {
	version, _ := strconv.ParseUint(text, 10, 64) // none yet is 0
	return version
}

func (e *editor) visit(guest string, r *replica) (_ visit, admitted bool) {
	conn, logOut, err := dialThrough(r.sshAddr, testbed.ClientConfig(guest, e.key), e.echo.Addr)
	if err != nil {
		return visit{}, false
	}
	if !echoes(conn) {
		logOut()
		return visit{}, false
	}
	return visit{guest: guest, replica: r, conn: conn, logOut: logOut}, true
}

func echoes(conn net.Conn) bool {
	_, err := conn.Write([]byte{1})
	if err == nil {
		_, err = io.ReadFull(conn, make([]byte, 1))
	}
	return err == nil
}

// checkRevoked checks each replica against its report: a revocation that it reports as enforced must have taken effect.
func (e *editor) checkRevoked(ctx context.Context) {
	enforced := e.readReports(ctx)
	e.revoked = slices.DeleteFunc(e.revoked, func(v visit) bool {
		if parseVersion(enforced[v.replica.pod][v.kind]) < v.version || ctx.Err() != nil {
			return false
		}
		defer v.logOut()
		if echoes(v.conn) {
			e.t.Errorf("%s reports %s %d as enforced, and %s's stream lives", v.replica.pod, v.kind, v.version, v.guest)
		}
		if again, admitted := e.visit(v.guest, v.replica); admitted {
			again.logOut()
			e.t.Errorf("%s reports %s %d as enforced, and admits %s", v.replica.pod, v.kind, v.version, v.guest)
		}
		v.replica.revocations.Add(1)
		return true
	})
}

// readReports returns the enforced versions by pod and kind, or none while the API server is away.
func (s *site) readReports(ctx context.Context) map[string]map[string]string {
	leases, err := s.ns.Cluster.Client.CoordinationV1().Leases(s.ns.Name).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil
	}
	enforced := map[string]map[string]string{}
	for _, lease := range leases.Items {
		var report struct {
			Pod      string
			Enforced map[string]string
		}
		if json.Unmarshal([]byte(lease.Annotations["postern.dev/report"]), &report) == nil {
			enforced[report.Pod] = report.Enforced
		}
	}
	return enforced
}

// askForWhatWasNeverGranted relies on the forbidden backend to detect a dial that got through.
func (e *editor) askForWhatWasNeverGranted(r *replica) {
	stranger, loginErr := ssh.Dial("tcp", r.sshAddr, testbed.ClientConfig("stranger", e.key))
	if loginErr == nil {
		stranger.Close()
		e.t.Errorf("%s let a stranger log in", r.pod)
		return
	}
	if conn, err := testbed.TryDial(r.forbiddenImport); err == nil {
		_ = conn.SetDeadline(time.Now().Add(5 * pace)) // the link may be down, and edits must go on
		echoes(conn)
		reset(conn)
	}
	_, logOut, dialErr := dialThrough(r.sshAddr, testbed.ClientConfig("alice", e.key), e.forbidden.Addr)
	if dialErr == nil {
		logOut()
	}
	refusal, refused := errors.AsType[*ssh.OpenChannelError](dialErr)
	if refused && refusal.Reason == ssh.Prohibited && strings.Contains(loginErr.Error(), "unable to authenticate") {
		r.refusals.Add(1)
	}
}
