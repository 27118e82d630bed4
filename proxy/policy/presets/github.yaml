# GitHub: git over HTTPS, and pages. An agent with a token can push to any
# account here; add paths: [/YOUR-ORG/] to keep it to yours.
- host: github.com
  redirects:
    allow:
      - /
      - https://codeload.github.com/
      - https://raw.githubusercontent.com/
      - https://objects.githubusercontent.com/
      - https://release-assets.githubusercontent.com/

# GitHub: the REST and GraphQL APIs.
- host: api.github.com
  redirects:
    allow:
      - /
      - https://codeload.github.com/
      - https://objects.githubusercontent.com/
      - https://release-assets.githubusercontent.com/

# GitHub: source archives.
- host: codeload.github.com
  methods: [GET, HEAD]

# GitHub: single files.
- host: raw.githubusercontent.com
  methods: [GET, HEAD]

# GitHub: release assets.
- host: release-assets.githubusercontent.com
  methods: [GET, HEAD]

# GitHub: other downloads.
- host: objects.githubusercontent.com
  methods: [GET, HEAD]
