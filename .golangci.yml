version: "2"
run:
  timeout: 20m
linters:
  default: standard
  enable: [copyloopvar, durationcheck, errorlint, misspell, nilnesserr, nolintlint, unconvert, usestdlibvars, wastedassign]
  settings:
    nolintlint: {require-explanation: true, require-specific: true}
  exclusions:
    presets: [std-error-handling]
    rules:
      # staticcheck does not know this option of the JSON library.
      - {linters: [staticcheck], text: 'SA5008: .*embed'}
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
