"""Notifications: decisions wait in an outbox in the store, and a background thread sends them as webhooks."""
