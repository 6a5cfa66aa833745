"""The ledger: each call charged once, to whoever the spans name, in whatever order they come."""
