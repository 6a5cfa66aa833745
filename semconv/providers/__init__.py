"""Requests and replies of model providers."""
