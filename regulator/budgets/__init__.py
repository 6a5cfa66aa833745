"""Budgets: their windows, accounts and reservations."""
