# promtool test rules deploy/prometheus/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a budget at 95% fires once for two replicas; sessions, shadows, zero caps and half-spent ones do not
    interval: 1m
    input_series:
      - {series: 'spanbrake_budget_spent{instance="a", budget="month", key="acme", per="tenant.id", shadow="false"}', values: 95x10}
      - {series: 'spanbrake_budget_limit{instance="a", budget="month", key="acme", per="tenant.id", shadow="false"}', values: 100x10}
      - {series: 'spanbrake_budget_spent{instance="b", budget="month", key="acme", per="tenant.id", shadow="false"}', values: 95x10}
      - {series: 'spanbrake_budget_limit{instance="b", budget="month", key="acme", per="tenant.id", shadow="false"}', values: 100x10}
      - {series: 'spanbrake_budget_spent{instance="a", budget="month", key="half", per="tenant.id", shadow="false"}', values: 50x10}
      - {series: 'spanbrake_budget_limit{instance="a", budget="month", key="half", per="tenant.id", shadow="false"}', values: 100x10}
      - {series: 'spanbrake_budget_spent{instance="b", budget="month", key="half", per="tenant.id", shadow="false"}', values: 50x10}
      - {series: 'spanbrake_budget_limit{instance="b", budget="month", key="half", per="tenant.id", shadow="false"}', values: 100x10}
      - {series: 'spanbrake_budget_spent{budget="month", key="banned", per="tenant.id", shadow="false"}', values: 1x10}
      - {series: 'spanbrake_budget_limit{budget="month", key="banned", per="tenant.id", shadow="false"}', values: 0x10}
      - {series: 'spanbrake_budget_spent{budget="run", key="fullest", per="session", shadow="false"}', values: 2x10}
      - {series: 'spanbrake_budget_limit{budget="run", key="fullest", per="session", shadow="false"}', values: 1x10}
      - {series: 'spanbrake_budget_spent{budget="trial", key="global", per="global", shadow="true"}', values: 2x10}
      - {series: 'spanbrake_budget_limit{budget="trial", key="global", per="global", shadow="true"}', values: 1x10}
    alert_rule_test:
      - {alertname: SpanbrakeBudgetNearlySpent, eval_time: 1m}
      - alertname: SpanbrakeBudgetNearlySpent
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, budget: month, key: acme}
            exp_annotations: {summary: Budget month (acme) is 95% spent.}

  - name: a tenfold burn rate fires; a steady, a tiny and a new service do not
    interval: 1m
    input_series:
      - {series: 'spanbrake_cost_usd_total{service="spiking"}', values: 0+0.1x90 10+1x30}
      - {series: 'spanbrake_cost_usd_total{service="steady"}', values: 0+1x120}
      - {series: 'spanbrake_cost_usd_total{service="tiny"}', values: 0+0.001x90 0.1+0.01x30}
      - {series: 'spanbrake_cost_usd_total{service="new"}', values: _x80 0+1x40}
    alert_rule_test:
      - {alertname: SpanbrakeBurnRateSpike, eval_time: 90m}
      - alertname: SpanbrakeBurnRateSpike
        eval_time: 103m
        exp_alerts:
          - exp_labels: {severity: warning, service: spiking}
            exp_annotations: {summary: "spiking burns $60 an hour, over three times its usual rate."}

  - name: usage that is not read fires at once, and ends an hour after the last such span
    interval: 1m
    input_series:
      - {series: 'spanbrake_unread_total{scope="acme.llm"}', values: 0x10 1x80}
    alert_rule_test:
      - {alertname: SpanbrakeUsageNotRead, eval_time: 10m}
      - alertname: SpanbrakeUsageNotRead
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, scope: acme.llm}
            exp_annotations: {summary: acme.llm reports model usage that is not counted. Map its attributes under emitters.}
      - {alertname: SpanbrakeUsageNotRead, eval_time: 75m}

  - name: a cache rate that collapses fires; a steady one, one that was always low and a quiet agent do not
    interval: 1m
    input_series:
      - {series: 'spanbrake_agent_input_tokens_total{service="s", agent="lost"}', values: 0+100000x160}
      - {series: 'spanbrake_agent_cache_read_tokens_total{service="s", agent="lost"}', values: 0+90000x120 10810000+10000x39}
      - {series: 'spanbrake_agent_input_tokens_total{service="s", agent="steady"}', values: 0+100000x160}
      - {series: 'spanbrake_agent_cache_read_tokens_total{service="s", agent="steady"}', values: 0+90000x160}
      - {series: 'spanbrake_agent_input_tokens_total{service="s", agent="low"}', values: 0+100000x160}
      - {series: 'spanbrake_agent_cache_read_tokens_total{service="s", agent="low"}', values: 0+10000x120 1200000x39}
      - {series: 'spanbrake_agent_input_tokens_total{service="s", agent="quiet"}', values: 0+1000x160}
      - {series: 'spanbrake_agent_cache_read_tokens_total{service="s", agent="quiet"}', values: 0+900x120 108000x39}
    alert_rule_test:
      - {alertname: SpanbrakeCacheRateCollapsed, eval_time: 120m}
      - alertname: SpanbrakeCacheRateCollapsed
        eval_time: 150m
        exp_alerts:
          - exp_labels: {severity: warning, service: s, agent: lost}
            exp_annotations:
              summary: Agent lost of s reads only 10% of its input from the cache. Run spanbrake report --since 1h.

  - name: breaks add up over replicas to a storm; an odd break does not
    interval: 1m
    input_series:
      - {series: 'spanbrake_breaks_total{instance="a", reason="repeated_tool_call_loop"}', values: 0+1x20}
      - {series: 'spanbrake_breaks_total{instance="b", reason="repeated_tool_call_loop"}', values: 0+1x20}
      - {series: 'spanbrake_breaks_total{instance="a", reason="cost_cap_reached"}', values: 0x8 1x12}
    alert_rule_test:
      - {alertname: SpanbrakeBreakStorm, eval_time: 4m}
      - alertname: SpanbrakeBreakStorm
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, reason: repeated_tool_call_loop}
            exp_annotations: {summary: 20 circuit breaks for repeated_tool_call_loop in ten minutes.}

  - name: a fifth of calls unpriced fires; a hundredth and an idle service do not
    interval: 1m
    input_series:
      - {series: 'spanbrake_calls_total{service="lab"}', values: 0+100x30}
      - {series: 'spanbrake_calls_unpriced_total{service="lab"}', values: 0+20x30}
      - {series: 'spanbrake_calls_total{service="shop"}', values: 0+100x30}
      - {series: 'spanbrake_calls_unpriced_total{service="shop"}', values: 0+1x30}
      - {series: 'spanbrake_calls_total{service="idle"}', values: 5x30}
      - {series: 'spanbrake_calls_unpriced_total{service="idle"}', values: 5x30}
    alert_rule_test:
      - {alertname: SpanbrakeUnpricedTraffic, eval_time: 10m}
      - alertname: SpanbrakeUnpricedTraffic
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, service: lab}
            exp_annotations: {summary: 20% of the calls of lab have no price. Add the model under prices.}

  - name: a backend outage fires by age and then by size, and clears when the queue drains
    interval: 1m
    input_series:
      - {series: 'spanbrake_queue_age_seconds{instance="a"}', values: 0+60x19 0x5}
      - {series: 'spanbrake_queue_size_bytes{instance="a"}', values: 0+5x19 0x5}
      - {series: 'spanbrake_queue_capacity_bytes{instance="a"}', values: 100x25}
    alert_rule_test:
      - {alertname: SpanbrakeForwardingFailing, eval_time: 5m}
      - alertname: SpanbrakeForwardingFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: The backend is 10m 0s behind a. Telemetry waits on disk.}
      - {alertname: SpanbrakeQueueNearlyFull, eval_time: 10m}
      - alertname: SpanbrakeQueueNearlyFull
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "The queue of a is 90% full. Once full, senders are refused."}
      - {alertname: SpanbrakeForwardingFailing, eval_time: 22m}
      - {alertname: SpanbrakeQueueNearlyFull, eval_time: 22m}

  - name: the first rejection fires
    interval: 1m
    input_series:
      - {series: 'spanbrake_forward_rejected_total{signal="logs"}', values: 0x5 1x20}
      - {series: 'spanbrake_forward_rejected_total{signal="traces"}', values: 0x25}
    alert_rule_test:
      - alertname: SpanbrakeForwardingRejected
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, signal: logs}
            exp_annotations: {summary: The backend rejects logs. The sidecar's log gives its answer.}
      - {alertname: SpanbrakeForwardingRejected, eval_time: 20m}

  - name: dead letters and a queue left behind fire once they stay; a restart does not
    interval: 1m
    input_series:
      - {series: 'spanbrake_dead_letters_size_bytes{instance="a"}', values: 4096x20}
      - {series: 'spanbrake_dead_letters_size_bytes{instance="b"}', values: 0x20}
      - {series: 'spanbrake_queue_left_behind_bytes{instance="a"}', values: 8192x20}
      - {series: 'spanbrake_queue_left_behind_bytes{instance="b"}', values: 0x14 8192x3 0x2}
    alert_rule_test:
      - alertname: SpanbrakeDeadLetters
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: a keeps 4kiB of dead letters. See spanbrake queue list.}
      - alertname: SpanbrakeQueueLeftBehind
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: No sidecar sends 8kiB of telemetry beside a. See spanbrake queue list.}

  - name: the first loss fires
    interval: 1m
    input_series:
      - {series: 'spanbrake_forward_lost_total{signal="traces"}', values: 0x5 1x20}
      - {series: 'spanbrake_forward_lost_total{signal="logs"}', values: 0x25}
    alert_rule_test:
      - alertname: SpanbrakeTelemetryLost
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, signal: traces}
            exp_annotations: {summary: Some traces will never reach the backend. The sidecar's log says why.}
      - {alertname: SpanbrakeTelemetryLost, eval_time: 20m}

  - name: spans that are neither stored nor journalled fire at once
    interval: 1m
    input_series:
      - {series: 'spanbrake_dropped_total{instance="a"}', values: 0x5 40x20}
    alert_rule_test:
      - {alertname: SpanbrakeSpansNotCounted, eval_time: 4m}
      - alertname: SpanbrakeSpansNotCounted
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: a could neither store nor journal some spans. The ledger lacks their spend.}

  - name: a webhook that goes on failing fires; two minutes of failures do not
    interval: 1m
    input_series:
      - {series: 'spanbrake_webhook_failures_total{outcome="retried"}', values: 0 6 7x28 8x4 9x4 10x4 11x4 12x4}
      - {series: 'spanbrake_webhook_failures_total{outcome="given_up"}', values: 0x55}
    alert_rule_test:
      - {alertname: SpanbrakeWebhookFailing, eval_time: 17m}
      - {alertname: SpanbrakeWebhookGivenUp, eval_time: 50m}
      - alertname: SpanbrakeWebhookFailing
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A webhook keeps failing, so its decisions wait in the store. The log names it and says why.

  - name: the first message that is given up fires
    interval: 1m
    input_series:
      - {series: 'spanbrake_webhook_failures_total{outcome="given_up"}', values: 0x5 1x10}
    alert_rule_test:
      - alertname: SpanbrakeWebhookGivenUp
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: Some decisions will never reach a webhook. The log names it and says why.}

  - name: a store outage fires; a blip does not
    interval: 1m
    input_series:
      - {series: 'spanbrake_store_up{instance="a"}', values: 1 0x10}
      - {series: 'spanbrake_store_up{instance="b"}', values: 1 1 1 1 1 0 1}
    alert_rule_test:
      - alertname: SpanbrakeStoreDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: a cannot reach its store. Spend waits in its journal.}
