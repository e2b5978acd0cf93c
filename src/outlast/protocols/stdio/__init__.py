"""The host protocol: stream JSON, and the app server's JSON-RPC."""
