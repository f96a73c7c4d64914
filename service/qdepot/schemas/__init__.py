"""The pydantic wire models, shared by the API, the client and the command line."""
