"""Prompts, replies and tool results, in every shape that libraries and providers give them."""
