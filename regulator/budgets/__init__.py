"""Budgets: they consume the ledger's charges, and reserve a call's worst case before it is made.

A `Rule` is a configured budget. It has an `Account` for each key and window, and a `Grant` for each key that
an operator changed. `spending` adds charges to accounts, and `call_plan` fits a call into them.
"""
