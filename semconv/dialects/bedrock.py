"""Amazon Bedrock, as OpenTelemetry's instrumentors of the AWS SDKs record it."""

from typing import Final

from ..spans.fields import Fields, Outline
from .dialect import Dialect


def _classify(fields: Fields, _: Outline) -> None:
    fields.cache_apart = True


AWS_SDK: Final = Dialect(
    "AWS SDK",
    scopes=("opentelemetry.instrumentation.botocore", "@opentelemetry/instrumentation-aws-sdk"),
    classify=_classify,
)
