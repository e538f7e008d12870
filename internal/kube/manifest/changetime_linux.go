package manifest

import (
	"io/fs"
	"syscall"
)

// changeTime is when the file's inode last changed. Unlike the modification time, no program can set it.
func changeTime(info fs.FileInfo) int64 { return info.Sys().(*syscall.Stat_t).Ctim.Nano() }
