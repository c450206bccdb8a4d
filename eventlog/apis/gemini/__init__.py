"""The Gemini generateContent API."""
