"""Sessions: they consume the ledger's charges and the decisions, and keep each run's totals and steps."""
