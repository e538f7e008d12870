package manifest

import (
	"io"
	"os"
	"path/filepath"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// StandardInput is the Name of the File that is read for the path "-".
const StandardInput = "standard input"

// Read parses files, the manifests in folders and, for "-", stdin. A file that is named twice is read once. It fails only if a
// path cannot be read: a File that does not parse has its own Err.
func (r Reader) Read(paths []string, stdin io.Reader) (files []File, err error) {
	seen := map[string]bool{}
	for _, path := range paths {
		found := listing{files: []dirEntry{{path: path}}}
		if path != "-" && lookUp(path).isFolder() {
			if found, err = list(path); err != nil {
				return nil, err
			}
		}
		for _, entry := range found.files {
			absolute, err := filepath.Abs(entry.path)
			if err != nil {
				return nil, err
			} else if seen[absolute] {
				continue
			}
			seen[absolute] = true
			text, err := ReadText(entry.path, stdin)
			if err != nil {
				return nil, err
			}
			if path == "-" {
				entry.path = StandardInput
			}
			files = append(files, r.Parse(entry.path, []byte(text)))
		}
	}
	return files, nil
}

// ReadText reads a file or, for "-", stdin.
func ReadText(path string, stdin io.Reader) (string, error) {
	if path == "-" {
		content, err := io.ReadAll(stdin)
		return decodeText(content), err
	}
	content, err := os.ReadFile(path)
	return decodeText(content), err
}

// decodeText removes a byte order mark, and converts the UTF-16 that it may announce.
func decodeText(content []byte) string {
	text, _, _ := transform.String(unicode.BOMOverride(transform.Nop), string(content))
	return text
}
