package testbed

import (
	"os"
	"syscall"
	"testing"
)

// EtcdBackup is a copy of a Cluster's data.
type EtcdBackup struct{ dir string }

// BackUpEtcd copies etcd's files while the process is stopped, so they are as a crash would leave them.
func (c *Cluster) BackUpEtcd(t testing.TB) EtcdBackup {
	t.Helper()
	backup := EtcdBackup{t.TempDir()}
	must(t, c.etcd.process.Signal(syscall.SIGSTOP))
	err := os.CopyFS(backup.dir, os.DirFS(c.path("etcd")))
	must(t, c.etcd.process.Signal(syscall.SIGCONT))
	must(t, err)
	return backup
}

// RestoreEtcd restarts etcd on a backup, and the API server with it. Objects and resourceVersions go back to what they were.
func (c *Cluster) RestoreEtcd(t testing.TB, backup EtcdBackup) {
	t.Helper()
	c.apiServer.kill()
	c.etcd.kill()
	must(t, os.RemoveAll(c.path("etcd")))
	must(t, os.CopyFS(c.path("etcd"), os.DirFS(backup.dir)))
	c.startEtcd(t)
	c.StartAPIServer(t)
}
