# The programs that fixtures/clients runs, and the parent proxy of fixtures/gate.
# Node 24, its npm and the MCP SDK come from mcp.sh.
debian curl wget git openssl openssh-client netcat-openbsd default-jdk-headless iproute2 squid-openssl
conda_forge python313 python=3.13 requests httpx h2 aiohttp websockets
ln -sf "$tools/python313/bin/python3.13" "$tools/bin/"
