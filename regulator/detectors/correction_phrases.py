"""How people object and move on, as patterns over lower-case text."""

OBJECTIONS = (r"\b(?:that's|that is) (?:wrong|incorrect|not (?:right|what))",)
RETRACTIONS = (r"\bmy (?:mistake|bad|fault)\b",)
MOVING_ON = (r"\b(?:thanks?|next|another|more|continue)\b",)
