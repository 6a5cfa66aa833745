"""Spend history: it consumes the ledger's signed charges, and says where the money went."""
