package haproxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"sync"
	"time"

	"github.com/go-logr/logr"

	"github.com/postern-dev/postern/internal/printable"
	"github.com/postern-dev/postern/internal/retry"
)

const (
	programName  = "haproxy"
	startTimeout = 20 * time.Second
)

// Config configures a Proxy.
type Config struct {
	// Dir is for HAProxy's files, private keys among them.
	Dir string
	Log logr.Logger
	// Died is called when HAProxy has exited by itself. It must not block.
	Died func()
	// Loaded is called after each start or reload, with "start" or "reload".
	Loaded func(how string)
}

// A Proxy is a supervised HAProxy. Use it from one goroutine.
type Proxy struct {
	conf Config

	master *exec.Cmd
	exited chan struct{}
	state  *state // nil if it is not known
}

var versionLine = regexp.MustCompile(`version (\d+)\.(\d+)`)

// New finds haproxy on PATH, and checks its version and its support for Lua.
func New(ctx context.Context, conf Config) (*Proxy, error) {
	program, err := exec.LookPath(programName)
	if err != nil {
		return nil, fmt.Errorf("HAProxy 2.6 or newer must be on PATH: %w", err)
	}
	about, err := exec.CommandContext(ctx, programName, "-vv").Output()
	version := versionLine.FindSubmatch(about)
	if err != nil || version == nil {
		return nil, errors.Join(fmt.Errorf("%s -vv prints no version", program), err)
	}
	major, _ := strconv.Atoi(string(version[1]))
	minor, _ := strconv.Atoi(string(version[2]))
	if major*100+minor < 206 || !regexp.MustCompile(`\+LUA\b`).Match(about) {
		return nil, fmt.Errorf("%s has %s, but 2.6 or newer is needed, built with Lua", program, version[0])
	}
	return &Proxy{conf: conf}, os.MkdirAll(conf.Dir, 0o700)
}

func (p *Proxy) api() *runtimeAPI { return &runtimeAPI{socket: filepath.Join(p.conf.Dir, socketFile)} }

// Running reports whether HAProxy is up.
func (p *Proxy) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return p.master != nil
	}
}

// Apply returns nil once HAProxy serves the model. It starts HAProxy if need be.
func (p *Proxy) Apply(ctx context.Context, m *Model) error {
	if p.Running() && p.state != nil {
		api := p.api()
		defer api.close()
		err := p.state.update(api, m)
		if err == nil {
			return nil
		}
		p.conf.Log.Info("reloading HAProxy", "cause", printable.String(err.Error()))
		api.close() // an open connection would keep the old worker running
	}
	p.state = nil
	next := newState(m)
	if err := writeFiles(p.conf.Dir, m, next); err != nil {
		return err
	}
	if output, err := checkConfig(ctx, p.conf.Dir); err != nil {
		return fmt.Errorf("HAProxy rejects the configuration, and keeps the previous one: %w: %.1000q", err, output)
	}
	if err := p.load(ctx); err != nil {
		return err
	}
	p.state = next
	return nil
}

// Sweep removes servers and routes that are no longer used. Call it periodically.
func (p *Proxy) Sweep() error {
	if !p.Running() || p.state == nil {
		return errors.New("HAProxy does not serve the current routes")
	}
	api := p.api()
	defer api.close()
	err := p.state.sweep(api)
	if err != nil {
		p.state = nil
	}
	return err
}

var pidLine = regexp.MustCompile(`(?m)^Pid: (\d+)`)

// worker returns the process that answers the Runtime API, or "".
func (p *Proxy) worker() string {
	api := p.api()
	defer api.close()
	return pidLine.FindString(api.ask("show info"))
}

// load waits for a new worker, because HAProxy does not report whether a reload succeeded.
func (p *Proxy) load(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	old, how := p.worker(), "reload"
	if p.Running() {
		if err = p.await(ctx, p.masterListens); err == nil {
			err = signalReload(p.master.Process)
		}
	} else {
		how, err = "start", p.start()
	}
	if err == nil {
		err = p.await(ctx, func() bool { now := p.worker(); return now != "" && now != old })
	}
	if err != nil {
		return fmt.Errorf("HAProxy did not %s: %w", how, err)
	}
	p.conf.Loaded(how)
	return nil
}

func (p *Proxy) await(ctx context.Context, condition func() bool) error {
	for !condition() {
		if !p.Running() || !retry.Sleep(ctx, 10*time.Millisecond) {
			return errors.New("see its log; is a port busy?")
		}
	}
	return nil
}

// masterListens reports whether the master would handle a signal. After it forks a worker, the master executes itself again, and
// ignores signals until its socket responds.
func (p *Proxy) masterListens() bool {
	conn, err := net.DialTimeout("unix", filepath.Join(p.conf.Dir, masterSocketFile), time.Second) //nolint:noctx // bounded
	if err != nil {
		return false
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	if _, err = fmt.Fprintln(conn, "show proc"); err == nil {
		_, err = conn.Read(make([]byte, 1))
	}
	return err == nil
}

func (p *Proxy) start() error {
	//nolint:noctx // Stop ends HAProxy, after its connections have drained
	master := exec.Command(programName, "-W", "-db", "-S", "unix@./"+masterSocketFile+",mode,600", "-f", configFile)
	exited := make(chan struct{})
	output, input, err := os.Pipe()
	if err != nil {
		return err
	}
	master.Dir, master.Stderr, master.SysProcAttr = p.conf.Dir, input, ownGroup()
	if err := errors.Join(master.Start(), input.Close()); err != nil {
		return errors.Join(err, output.Close())
	}
	var logging sync.WaitGroup
	logging.Go(func() { p.relayLog(output) })
	p.master, p.exited = master, exited
	go func() {
		err := master.Wait()
		killGroup(master.Process) // remaining workers would keep serving old routes
		logging.Wait()
		p.conf.Log.Info("HAProxy has exited", "status", fmt.Sprint(err))
		close(exited)
		p.conf.Died()
	}()
	return nil
}

// Stop gives open connections the drain time to finish, and returns once HAProxy has exited.
func (p *Proxy) Stop(drain time.Duration) {
	if !p.Running() {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), drain)
	defer cancel()
	// A second signal kills a worker that is exiting, and the master then kills the others. But a reload in progress can lose the
	// first signal, so it is repeated if a worker still listens much later.
	const repeatAfter = 5 * time.Second
	for first := true; ctx.Err() == nil; first = false {
		if (first || p.worker() != "") && p.await(ctx, p.masterListens) == nil {
			_ = signalDrain(p.master.Process)
		}
		select {
		case <-p.exited:
			return
		case <-ctx.Done():
		case <-time.After(repeatAfter):
		}
	}
	killGroup(p.master.Process)
	<-p.exited
}
