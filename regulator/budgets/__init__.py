"""Budgets: they consume the ledger's charges, and reserve a call's worst case before it is made."""
