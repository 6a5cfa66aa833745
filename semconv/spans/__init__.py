"""A span's attributes as fields, and those fields as a model call, a tool's result or a score."""
