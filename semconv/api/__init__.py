"""The decision API's requests and replies, written once for the sidecar, the guard and the command line."""
