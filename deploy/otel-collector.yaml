# spanbrake inside an existing OpenTelemetry Collector pipeline:
#
#   applications -> otlp -> spanbrake -> otlp/judged -> your processors -> your backend
#
# Start spanbrake with SPANBRAKE_FORWARD=http://<this collector>:14318.
receivers:
  otlp:
    protocols:
      grpc: {endpoint: "0.0.0.0:4317"}
      http: {endpoint: "0.0.0.0:4318"}
  otlp/judged:
    protocols:
      http: {endpoint: "0.0.0.0:14318", max_request_body_size: 134217728}

processors:
  memory_limiter: {check_interval: 1s, limit_percentage: 80, spike_limit_percentage: 20}
  batch: {send_batch_size: 512, send_batch_max_size: 512}

exporters:
  otlp/spanbrake:
    endpoint: spanbrake:4317
    tls: {insecure: true}
    headers: {authorization: "Bearer ${env:SPANBRAKE_TOKEN}"}
    # A resent span is charged once, so retry without end.
    retry_on_failure: {max_elapsed_time: 0s}
  otlphttp/backend:
    endpoint: ${env:BACKEND_URL}

service:
  pipelines:
    # Put sampling, filtering and redaction in the judged pipelines: spanbrake must see every span.
    traces: {receivers: [otlp], processors: [memory_limiter, batch], exporters: [otlp/spanbrake]}
    logs: {receivers: [otlp], processors: [memory_limiter, batch], exporters: [otlp/spanbrake]}
    traces/judged: {receivers: [otlp/judged], processors: [memory_limiter], exporters: [otlphttp/backend]}
    logs/judged: {receivers: [otlp/judged], processors: [memory_limiter], exporters: [otlphttp/backend]}
    metrics: {receivers: [otlp], processors: [memory_limiter, batch], exporters: [otlphttp/backend]}
