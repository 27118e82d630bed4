# Waybill's policy. A request leaves only if a binding below covers it.
#
#   waybill learn -- CMD     prints the bindings that a command needs
#   waybill check [URL]      validates this file, or explains a URL
#   waybill reload           puts your edits in force
#
# Keep this file where the agent cannot write to it.

listen: 127.0.0.1:8080

# Until you list clients, only this machine may use the proxy.
# clients:
#   - {principal: ci-agents, from: [198.51.100.0/24], roles: [release]}

bindings:
  # A host alone means https, port 443, public addresses and no redirects.
  # - host: "*.docs.example"
  #
  # Each further key narrows a binding, or opens one more thing.
  # - host: files.example
  #   methods: [GET, HEAD]
  #   paths: [/releases/]
  #   redirects: {allow: ["https://cdn.example/"]}   # cdn.example needs a binding too
  #
  # A private address must be named.
  # - host: db.example
  #   scheme: tcp
  #   port: 5432
  #   allowed_ip_ranges: [192.0.2.16/28]
