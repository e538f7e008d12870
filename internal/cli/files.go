package cli

import (
	"io"
	"os"
	"path/filepath"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/postern-dev/postern/internal/kube/manifest"
)

const standardInput = "standard input"

func readManifests(paths []string, stdin io.Reader, labelKey string) (files []manifest.File, err error) {
	err = eachFile(paths, stdin, func(name string, content []byte) error {
		files = append(files, manifest.Parse(name, content, labelKey))
		return nil
	})
	return files, err
}

// eachFile reads files, the manifests in folders and, for "-", standard input.
func eachFile(paths []string, stdin io.Reader, read func(name string, content []byte) error) error {
	seen := map[string]bool{} // a file may be named twice, as by itself and through its folder
	for _, path := range paths {
		if path == "-" {
			content, err := io.ReadAll(stdin)
			if err == nil {
				err = read(standardInput, content)
			}
			if err != nil {
				return err
			}
			continue
		}
		listing := manifest.Listing{Files: []manifest.Entry{{Path: path}}}
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			if listing, err = manifest.List(path); err != nil {
				return err
			}
		}
		for _, entry := range listing.Files {
			absolute, err := filepath.Abs(entry.Path)
			if err != nil {
				return err
			} else if seen[absolute] {
				continue
			}
			seen[absolute] = true
			content, err := os.ReadFile(entry.Path)
			if err == nil {
				err = read(entry.Path, content)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// readText reads a file or, for "-", standard input.
func (con Console) readText(path string) (string, error) {
	from := con.In
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return "", err
		}
		defer func() { _ = file.Close() }()
		from = file
	}
	text, err := io.ReadAll(withoutBOM(from))
	return string(text), err
}

func withoutBOM(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}
