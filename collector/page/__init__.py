"""The page: live on the sidecar, or as one file from `replay --html`."""
