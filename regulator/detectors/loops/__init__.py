"""Whether a run is stuck, which it is when nothing that the agent sees or says is new."""
