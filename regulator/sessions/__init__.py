"""Sessions: what is stored of each, and the record that users read."""
