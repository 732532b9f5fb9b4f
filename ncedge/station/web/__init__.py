"""The station over HTTP, and the operator's page."""
