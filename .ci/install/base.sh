# The build, the race detector, the linter, and what the tests of commands run.
debian make gcc libc6-dev git curl ca-certificates default-jre-headless
conda_forge golangci-lint golangci-lint=2.12.2
ln -sf "$tools/golangci-lint/bin/golangci-lint" "$tools/bin/"
