//go:build !linux && !darwin

package manifest

import "io/fs"

func changeTime(fs.FileInfo) int64 { return 0 }
