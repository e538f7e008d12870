version: "2"

run:
  tests: true
  build-tags: [node]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - gosec
    - intrange
    - lll
    - misspell
    - nilerr
    - nilnesserr
    - noctx
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    lll:
      line-length: 140
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      # Nothing useful can be done when Close or a print fails.
      - std-error-handling

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
