groups:
  - name: spanbrake
    rules:
      # Every replica reports the same budgets, hence max. A session that meets its cap is routine.
      - alert: SpanbrakeBudgetNearlySpent
        expr: |
          max by (budget, key) (
            spanbrake_budget_spent{shadow="false", per!="session"} / (spanbrake_budget_limit > 0)
          ) >= 0.9
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: 'Budget {{ $labels.budget }} ({{ $labels.key }}) is {{ $value | humanizePercentage }} spent.'

      # A service is judged only once it has a whole hour to be compared with.
      - alert: SpanbrakeBurnRateSpike
        expr: |
          3600 * sum by (service) (rate(spanbrake_cost_usd_total[10m])) > 5
          and
          sum by (service) (rate(spanbrake_cost_usd_total[10m]))
            > 3 * sum by (service) (rate(spanbrake_cost_usd_total[1h] offset 15m))
          and
          count by (service) (spanbrake_cost_usd_total offset 75m)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.service }} burns ${{ $value | printf "%.0f" }} an hour, over three times its usual rate.'

      # An agent is judged only if it read most of its input from the cache before, and is still busy.
      - alert: SpanbrakeCacheRateCollapsed
        expr: |
          sum by (service, agent) (rate(spanbrake_agent_cache_read_tokens_total[15m]))
            / sum by (service, agent) (rate(spanbrake_agent_input_tokens_total[15m]))
          < 0.5 * (
            sum by (service, agent) (rate(spanbrake_agent_cache_read_tokens_total[1d] offset 30m))
              / sum by (service, agent) (rate(spanbrake_agent_input_tokens_total[1d] offset 30m)) > 0.5
          )
          and
          sum by (service, agent) (increase(spanbrake_agent_input_tokens_total[15m])) > 250000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'Agent {{ $labels.agent }} of {{ $labels.service }} reads only {{ $value | humanizePercentage }} of its input from the cache. Run spanbrake report --since 1h.'

      - alert: SpanbrakeBreakStorm
        expr: sum by (reason) (increase(spanbrake_breaks_total[10m])) > 10
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: '{{ $value | printf "%.0f" }} circuit breaks for {{ $labels.reason }} in ten minutes.'

      - alert: SpanbrakeUnpricedTraffic
        expr: |
          sum by (service) (rate(spanbrake_calls_unpriced_total[15m]))
            / sum by (service) (rate(spanbrake_calls_total[15m])) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value | humanizePercentage }} of the calls of {{ $labels.service }} have no price. Add the model under prices.'

      - alert: SpanbrakeUsageNotRead
        expr: sum by (scope) (increase(spanbrake_unread_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.scope }} reports model usage that is not counted. Map its attributes under emitters.'

      - alert: SpanbrakeForwardingFailing
        expr: spanbrake_queue_age_seconds > 300
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: 'The backend is {{ $value | humanizeDuration }} behind {{ $labels.instance }}. Telemetry waits on disk.'

      - alert: SpanbrakeForwardingRejected
        expr: sum by (signal) (increase(spanbrake_forward_rejected_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The backend rejects {{ $labels.signal }}. The sidecar's log gives its answer."

      - alert: SpanbrakeDeadLetters
        expr: spanbrake_dead_letters_size_bytes > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} keeps {{ $value | humanize1024 }}B of dead letters. See spanbrake queue list.'

      - alert: SpanbrakeQueueLeftBehind
        expr: spanbrake_queue_left_behind_bytes > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'No sidecar sends {{ $value | humanize1024 }}B of telemetry beside {{ $labels.instance }}. See spanbrake queue list.'

      - alert: SpanbrakeTelemetryLost
        expr: sum by (signal) (increase(spanbrake_forward_lost_total[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "Some {{ $labels.signal }} will never reach the backend. The sidecar's log says why."

      - alert: SpanbrakeQueueNearlyFull
        expr: spanbrake_queue_size_bytes / spanbrake_queue_capacity_bytes > 0.8
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: 'The queue of {{ $labels.instance }} is {{ $value | humanizePercentage }} full. Once full, senders are refused.'

      # Retries are at most five minutes apart, so this stays true for as long as a receiver fails.
      - alert: SpanbrakeWebhookFailing
        expr: sum(increase(spanbrake_webhook_failures_total[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'A webhook keeps failing, so its decisions wait in the store. The log names it and says why.'

      - alert: SpanbrakeWebhookGivenUp
        expr: sum(increase(spanbrake_webhook_failures_total{outcome="given_up"}[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: 'Some decisions will never reach a webhook. The log names it and says why.'

      - alert: SpanbrakeSpansNotCounted
        expr: increase(spanbrake_dropped_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} could neither store nor journal some spans. The ledger lacks their spend.'

      # The budget gauges are absent meanwhile, so their alert cannot fire.
      - alert: SpanbrakeStoreDown
        expr: spanbrake_store_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} cannot reach its store. Spend waits in its journal.'
