"""The HTTP API, with one blueprint for each resource."""
