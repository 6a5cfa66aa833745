"""Following a session: whose message is new, and which tool result answers which call."""
