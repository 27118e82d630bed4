# The receivers that fixtures/siem delivers to. The tests start them on loopback.
debian rsyslog rsyslog-gnutls
conda_forge opensearch opensearch=3.5.0
mkdir -p "$tools/opensearch/libexec/opensearch/plugins"
ln -sf "$tools/opensearch/libexec/opensearch/bin/opensearch" "$tools/bin/"
collector=$(cat .ci/collector/* | sha256sum)
if [[ ! -x $tools/bin/otelcol || $(cat "$tools/otelcol.source" 2>/dev/null) != "$collector" ]]; then
	CGO_ENABLED=0 go build -C .ci/collector -buildvcs=false -o "$tools/bin/otelcol" .
	echo "$collector" >"$tools/otelcol.source"
fi
