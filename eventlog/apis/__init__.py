"""The model APIs: each one's requests, responses, streams and usage."""
