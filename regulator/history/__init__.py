"""Spend history: it consumes the ledger's signed charges, and says where the money went.

Charges go through `recording` and `compaction` into `records`. A question goes through `reading` and `query`
to a `report`. A series is one combination of service, agent, provider, model, user and attributes.
"""
