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
    gosec:
      excludes:
        - G104 # errcheck reports unchecked errors
        - G115 # it reports every narrowing of a port or a length, checked or not
        - G304 # the commands read the files that their caller names
    lll:
      line-length: 140
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      # Nothing useful can be done when Close or a print fails.
      - std-error-handling
    rules:
      # Tests start programs, write files for them, accept any host key, and use seeded random numbers.
      - path: (^test/|_test\.go$)
        linters: [gosec]
        text: "G(101|106|107|112|114|204|301|302|306|402|404|702|703|704|705):"

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
