# spanbrake inside an existing OpenTelemetry Collector pipeline:
#
#   applications -> otlp -> spanbrake -> otlp/judged -> your processors -> your backend
#
# Start spanbrake with SPANBRAKE_FORWARD=http://<this collector>:14318.
# Needs the contrib or k8s distribution, 0.144 or later, and a volume at /var/lib/otelcol.
extensions:
  file_storage: {directory: /var/lib/otelcol/queue, create_directory: true, fsync: true}

receivers:
  otlp:
    protocols:
      grpc: {endpoint: "0.0.0.0:4317"}
      http: {endpoint: "0.0.0.0:4318"}
  otlp/judged:
    protocols:
      http: {endpoint: "0.0.0.0:14318", max_request_body_size: 134217728}

# There is no `batch` processor: it acknowledges data that it holds only in memory, and drops it on a failure.
processors:
  memory_limiter: {check_interval: 1s, limit_percentage: 80, spike_limit_percentage: 20}

exporters:
  # This retries without end from a queue on disk. A full queue makes senders wait.
  otlp_grpc/spanbrake:
    endpoint: spanbrake:4317
    tls: {insecure: true}
    headers: {authorization: "Bearer ${env:SPANBRAKE_TOKEN}"}
    timeout: 30s
    retry_on_failure: {max_elapsed_time: 0s}
    sending_queue: {storage: file_storage, queue_size: 100000, block_on_overflow: true}
  # The Collector's own queue would drop a request that gets a 401, 403 or 500. Without one, the failure goes
  # back to spanbrake, which keeps the request on disk.
  otlp_http/backend:
    endpoint: ${env:BACKEND_URL}
    timeout: 25s
    retry_on_failure: {enabled: false}
    sending_queue: {enabled: false}

service:
  extensions: [file_storage]
  pipelines:
    # Put sampling, filtering and redaction in the judged pipelines: spanbrake must see every span.
    traces: {receivers: [otlp], processors: [memory_limiter], exporters: [otlp_grpc/spanbrake]}
    logs: {receivers: [otlp], processors: [memory_limiter], exporters: [otlp_grpc/spanbrake]}
    metrics: {receivers: [otlp], processors: [memory_limiter], exporters: [otlp_grpc/spanbrake]}
    traces/judged: {receivers: [otlp/judged], processors: [memory_limiter], exporters: [otlp_http/backend]}
    logs/judged: {receivers: [otlp/judged], processors: [memory_limiter], exporters: [otlp_http/backend]}
    metrics/judged: {receivers: [otlp/judged], processors: [memory_limiter], exporters: [otlp_http/backend]}
