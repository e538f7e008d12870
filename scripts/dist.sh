#!/usr/bin/env bash
# Builds an archive for each platform, and their checksums:
#   scripts/dist.sh VERSION FOLDER linux/amd64 windows/amd64
set -euo pipefail

if (($# < 3)); then
  echo "usage: $0 VERSION FOLDER OS/ARCH..." >&2
  exit 2
fi
version=$1
# It becomes part of file names and of the linker's flags.
if [[ ! $version =~ ^[A-Za-z0-9][A-Za-z0-9._+-]*$ ]]; then
  echo "The version \"$version\" may hold only letters, digits and . _ + - (write it like v1.2.0)" >&2
  exit 2
fi
mkdir -p "$2"
out=$(cd "$2" && pwd)
shift 2

cd "$(dirname "$0")/.."
staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT

# The licences of the linked modules must be distributed with the binary.
third_party_licences() {
  local module folder file
  echo "Go and its standard library are under the licence of golang.org/x/crypto, below."
  go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}}@{{.Version}} {{.Dir}}{{end}}{{end}}' ./cmd/postern |
    sort -u | while read -r module folder; do
    for file in "$folder"/{LICEN[CS]E,COPYING,NOTICE}*; do
      if [[ -f $file ]]; then
        printf '\n==== %s: %s\n\n' "$module" "${file##*/}"
        cat "$file"
      fi
    done
  done
}

# Whoever unpacks as root must not get files that belong to the builder's user ID.
if tar --version | grep GNU >/dev/null; then
  as_root=(--owner=0 --group=0)
else
  as_root=(--uid 0 --gid 0)
fi

umask 022
archives=()
for platform in "$@"; do
  export CGO_ENABLED=0 GOOS=${platform%/*} GOARCH=${platform#*/}
  name=postern_${version}_${GOOS}_$GOARCH
  binary=postern$(go env GOEXE)
  mkdir "$staging/$name"
  go build -trimpath -ldflags "-s -w -X main.version=$version" -o "$staging/$name/$binary" ./cmd/postern
  cp LICENSE "$staging/$name"
  third_party_licences >"$staging/$name/THIRD_PARTY_LICENSES"
  for prefix in kubectl- kubectl_complete-; do
    if [[ $GOOS == windows ]]; then # creating a symbolic link needs a privilege there
      ln "$staging/$name/$binary" "$staging/$name/$prefix$binary"
    else
      ln -s "$binary" "$staging/$name/$prefix$binary"
    fi
  done
  COPYFILE_DISABLE=1 tar "${as_root[@]}" -C "$staging" -czf "$out/$name.tar.gz" "$name"
  archives+=("$name.tar.gz")
  echo "$out/$name.tar.gz"
done

cd "$out"
if command -v sha256sum >/dev/null; then
  sha256sum "${archives[@]}"
else
  shasum -a 256 "${archives[@]}"
fi >"postern_${version}_checksums.txt"
