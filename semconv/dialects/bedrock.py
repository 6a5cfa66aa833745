"""Amazon Bedrock, as OpenTelemetry's instrumentors of the AWS SDKs record it."""

from typing import Final

from .dialect import Dialect

AWS_SDK: Final = Dialect(
    "AWS SDK",
    scopes=("opentelemetry.instrumentation.botocore", "@opentelemetry/instrumentation-aws-sdk"),
    cache_apart=True,
)
