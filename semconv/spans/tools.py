"""A tool span's fields as its result."""

from ...regulator.events import ToolResult
from ..dialects import Dialect
from ..messages.tool_results import read_result
from ..raw import RawSpan
from ..values import content, label
from .errors import error_message, is_refusal
from .fields import Fields


def read_tool(fields: Fields, dialect: Dialect, span: RawSpan, agent: str) -> ToolResult:
    """The result, or the error in its place."""
    if dialect.amend_tool:
        dialect.amend_tool(fields, span)
    result, failed = (None, False) if fields.tool_result is None else read_result(fields.tool_result)
    failed = failed or fields.tool_failed
    if error := fields.error:
        message = error_message(span)
        result, failed = f"{error}: {message}" if message else result or error, True
        if is_refusal(error, span):
            result, failed = None, False
    call_id = "" if fields.tool_call_id is None else label(fields.tool_call_id)
    arguments = None if fields.tool_arguments is None else content(fields.tool_arguments)
    return ToolResult(fields.tool_name, result, failed, call_id, arguments, False, agent)
