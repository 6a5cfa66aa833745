"""Whether a final answer left the task: `features` measures it, and `score` weighs the measures."""
