# The Claude API.
- host: api.anthropic.com
