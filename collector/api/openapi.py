"""The OpenAPI document, made from the same models that check each request."""

import re
from collections import defaultdict
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from ...semconv.api.replies import Document, Failure
from .operation import OPERATOR_PREFIX, Operation

_FAILURES = {
    "4XX": "A bad field (400), token (401, 403), id (404) or size (413). The error names it.",
    "503": "The store is unavailable. Retry after the delay in Retry-After.",
}


def document(operations: Sequence[Operation]) -> dict[str, Any]:
    """The document for these calls, in OpenAPI 3.1."""
    models: list[type[BaseModel]] = [Failure, *(op.gives for op in operations)]
    models += [op.takes for op in operations if op.takes and op.method == "POST"]
    _, schemas = models_json_schema(
        [(model, "validation") for model in models], ref_template="#/components/schemas/{model}"
    )
    paths: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for operation in operations:
        paths[operation.path.replace(":path", "")][operation.method.lower()] = _describe(operation)
    return {
        "openapi": "3.1.0",
        "info": {"title": "spanbrake decision API", "version": version("spanbrake")},
        "paths": paths,
        "components": {
            "schemas": schemas["$defs"],
            "securitySchemes": {
                "token": {"type": "http", "scheme": "bearer", "description": "SPANBRAKE_TOKEN"},
                "operator": {"type": "http", "scheme": "bearer", "description": "SPANBRAKE_ADMIN_TOKEN"},
            },
        },
    }


def _describe(operation: Operation) -> dict[str, Any]:
    described: dict[str, Any] = {
        "operationId": operation.run.__name__,
        "summary": operation.run.__doc__,
        "security": [{"operator" if operation.path.startswith(OPERATOR_PREFIX) else "token": []}],
        "responses": {
            "200": {"description": "Done.", **_content(operation.gives)},
            **{status: {"description": text, **_content(Failure)} for status, text in _FAILURES.items()},
        },
    }
    takes = operation.takes or Document
    if operation.method == "POST":
        for name in re.findall(r"{(\w+)}", operation.path):
            described["parameters"] = [
                {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
            ]
        return {**described, "requestBody": {"required": True, **_content(takes)}}
    parameters: list[dict[str, Any]] = []
    for name, schema in takes.model_json_schema()["properties"].items():
        in_path = f"{{{name}:" in operation.path
        parameters.append(
            {"name": name, "in": "path" if in_path else "query", "required": in_path, "schema": schema}
        )
    return {**described, "parameters": parameters}


def _content(model: type[BaseModel]) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": {"$ref": f"#/components/schemas/{model.__name__}"}}}}
