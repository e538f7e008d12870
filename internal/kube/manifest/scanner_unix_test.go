//go:build unix

package manifest

import (
	"syscall"
	"testing"
)

func (f folder) withoutDescriptors(do func()) {
	var usual syscall.Rlimit
	f.must(syscall.Getrlimit(syscall.RLIMIT_NOFILE, &usual))
	f.must(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: usual.Max}))
	defer func() { f.must(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &usual)) }()
	do()
}

func TestOutOfDescriptorsOnlyAnEditMakesTheFolderUnreadable(t *testing.T) {
	for name, edit := range map[string]func(folder){
		"changed": func(f folder) { f.write("team/limits.yaml", limits+"\n") },
		"added":   func(f folder) { f.write("team/empty.yaml", "") },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFolder(t)
			f.scan()
			f.withoutDescriptors(func() { f.expect("", "grant", "limits") })
			edit(f)
			f.withoutDescriptors(func() { f.expect("too many open files") })
			f.expect("", "grant", "limits")
		})
	}
}

func TestOutOfDescriptorsADanglingLinkIsNoEdit(t *testing.T) {
	f := newFolder(t)
	f.scan()
	breakages["dangling file"](f)
	f.scan()
	f.withoutDescriptors(func() { f.expect("team", "grant") })
}
