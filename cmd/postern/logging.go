package main

import (
	"fmt"
	"io"
	stdlog "log"
	"os"
	"os/signal"
	"syscall"

	"github.com/go-logr/logr"
	"github.com/go-logr/zapr"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"k8s.io/klog/v2"

	"github.com/postern-dev/postern/internal/logwriter"
	"github.com/postern-dev/postern/internal/metrics"
)

// stderr is standard error. In a command that has called newLogger it never blocks, and needs closeStderr.
var (
	stderr      io.Writer = os.Stderr
	closeStderr           = func() {}
)

// newLogger returns the diagnostic log of a long-running command, on standard error. The libraries' logs go there too.
func newLogger(format string, verbose bool) (logr.Logger, error) {
	encoding := zap.NewProductionEncoderConfig()
	encoding.EncodeTime = zapcore.ISO8601TimeEncoder
	var encoder zapcore.Encoder
	switch format {
	case "text":
		encoder = zapcore.NewConsoleEncoder(encoding)
	case "json":
		encoder = zapcore.NewJSONEncoder(encoding)
	default:
		return logr.Logger{}, fmt.Errorf("--log-format is %q, not text or json", format)
	}
	level := zapcore.InfoLevel
	if verbose {
		level = zapcore.DebugLevel
	}
	var log logr.Logger
	out := logwriter.New(logwriter.Config{
		Out: os.Stderr, Capacity: 1 << 20, Dropped: metrics.DroppedLines.WithLabelValues("diagnostic").Inc,
		CaughtUp: func(dropped int) {
			log.Info("log lines were dropped while standard error could not be written", "lines", dropped)
		},
	})
	log = zapr.NewLogger(zap.New(zapcore.NewCore(encoder, zapcore.AddSync(out), level)))
	stderr, closeStderr = out, out.Close
	// A write to a closed pipe now fails instead of ending the process. With signal.Ignore, child processes would inherit that.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	stdlog.SetOutput(out)
	klog.SetLogger(log.WithName("client-go"))
	return log, nil
}
