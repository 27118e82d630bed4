# The Claude API.
- host: api.anthropic.com

# Claude Code: signing in with a claude.ai account.
- host: claude.ai

# Claude Code: signing in with a Console account.
- host: platform.claude.com

# Claude Code: its installer, updates and plugins.
- host: downloads.claude.ai
  methods: [GET, HEAD]
