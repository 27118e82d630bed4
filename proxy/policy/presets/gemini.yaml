# The Gemini API.
- host: generativelanguage.googleapis.com
