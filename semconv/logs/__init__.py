"""Log records, turned into spans so that the same dialects can read them."""
