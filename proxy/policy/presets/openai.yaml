# The OpenAI API.
- host: api.openai.com
