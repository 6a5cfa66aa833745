"""Amazon Bedrock, as OpenTelemetry's instrumentors of the AWS SDKs record it."""

from ..raw import RawSpan
from .official import Dialect


class Botocore(Dialect):
    name = "AWS SDK"
    markers = ()
    scopes = ("opentelemetry.instrumentation.botocore", "@opentelemetry/instrumentation-aws-sdk")

    def cache_apart(self, span: RawSpan) -> bool:
        return True
