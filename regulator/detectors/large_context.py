"""Whether a prompt has grown too large."""

from ..config.detectors import ContextRule
from ..decisions import CompressContext


def large_context(tokens: int, model: str, window: int | None, rule: ContextRule) -> CompressContext | None:
    """Advise when a prompt passes the set size, or the set share of the model's window."""
    if rule.tokens and tokens > rule.tokens:
        limit = rule.tokens
    elif window and tokens > window * rule.share:
        limit = int(window * rule.share)
    else:
        return None
    evidence = {"input_tokens": tokens, "limit": limit, "model": model}
    return CompressContext(
        reason="prompt_too_large",
        suggestion=f"The prompt holds {tokens:,} tokens. Summarise or drop older turns and tool results.",
        evidence={**evidence, "context_window": window} if window else evidence,
    )
