version: "2"

run:
  build-tags: [libseccomp]
  allow-parallel-runners: true

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - misspell
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - usestdlibvars
    - wastedassign
  settings:
    errcheck:
      exclude-functions:
        - golang.org/x/sys/unix.Close
        - syscall.Close
    errorlint:
      comparison: false # system calls return bare errnos
    gocritic:
      disabled-checks: [ifElseChain]
    misspell:
      ignore-rules: [cancelled]
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,testing.TB"}]
        - name: error-naming
        - name: error-return
        - name: exported
          arguments: [disableStutteringCheck]
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else
        - name: unreachable-code
  exclusions:
    presets:
      - std-error-handling # Close, Flush, Remove and printing
    rules:
      # Only package nsjail is an API. Elsewhere a comment that repeats the name is noise.
      - linters: [revive]
        text: "^exported: exported .* should have comment"
        path-except: ^nsjail/[^/]+\.go$

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
