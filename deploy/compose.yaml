# A demonstration on one machine. Every published port is on loopback.
# docker compose -f deploy/compose.yaml up --build
name: spanbrake

x-image: &image
  build: {context: .., dockerfile: deploy/Dockerfile}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  spanbrake:
    <<: *image
    environment:
      SPANBRAKE_CONFIG: /etc/spanbrake/spanbrake.yaml
      SPANBRAKE_STORE: redis://valkey:6379/0
      SPANBRAKE_FORWARD: http://jaeger:4318
      SPANBRAKE_TOKEN: &token ${SPANBRAKE_TOKEN:-for-the-local-demo-only}
    volumes:
      - ./spanbrake.yaml:/etc/spanbrake/spanbrake.yaml:ro
      - queue:/var/lib/spanbrake
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]
    stop_grace_period: 20s
    depends_on:
      valkey: {condition: service_healthy}

  traffic:
    <<: *image
    entrypoint: [python, /traffic.py]
    environment:
      OTEL_EXPORTER_OTLP_ENDPOINT: http://spanbrake:4318
      SPANBRAKE_TOKEN: *token
    volumes: ["./traffic.py:/traffic.py:ro"]
    init: true
    healthcheck: {disable: true}
    depends_on:
      spanbrake: {condition: service_healthy}

  valkey:
    image: valkey/valkey:8.1-alpine
    # An evicted key would be a forgiven budget.
    command: [valkey-server, --appendonly, "yes", --appendfsync, always, --maxmemory-policy, noeviction]
    volumes: ["ledger:/data"]
    healthcheck: {test: [CMD, valkey-cli, ping], interval: 2s, retries: 30}

  jaeger:
    image: jaegertracing/jaeger:2.10.0
    ports: ["127.0.0.1:16686:16686"]

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
    configs: [{source: token, target: /etc/prometheus/token}]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.2.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/spanbrake-spend.json
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]

configs:
  token: {content: *token}

volumes:
  ledger:
  queue:
