"""The HTTP server around the Flask app: gunicorn, the fast path and connection timeouts."""
