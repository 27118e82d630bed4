# Node 24 and the third-party MCP programs that fixtures/mcppeers runs. They go
# outside the checkout, where the tests look for them.
(
	set -eu
	tools=${WAYBILL_TEST_TOOLS:-$HOME/.cache/waybill-test}
	[ -x "$tools/node24/bin/node" ] || micromamba create -y -q -p "$tools/node24" -c conda-forge nodejs=24
	PATH=$tools/node24/bin:$PATH
	mkdir -p "$tools/mcp"
	npm install --prefix "$tools/mcp" --save-exact --ignore-scripts --no-audit --no-fund --loglevel=error \
		@anthropic-ai/claude-code@2.1.358 \
		@modelcontextprotocol/sdk@1.32.3 \
		@modelcontextprotocol/client@2.6.0 \
		@modelcontextprotocol/server@2.6.0 \
		@modelcontextprotocol/node@2.1.2 \
		@modelcontextprotocol/conformance@0.2.0-alpha.12 \
		zod@4.6.7
)
