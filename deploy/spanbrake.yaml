# The config of the Compose demonstration.
budgets:
  - name: per-session
    per: session
    usd: 1.00
  - name: per-user
    per: user
    usd: 200
    window: day
    alert_at: [0.8]
    on_exceed: warn
  - name: per-tenant
    per: tenant.id
    usd: 25
    window: hour
    alert_at: [0.5, 0.8]
    on_exceed: warn
  - name: everything
    per: global
    usd: 50000
    window: month
    shadow: true
retention:
  sessions: 1h
  spans: 1h
sidecar:
  forward:
    signals: [traces]  # Jaeger takes no logs or metrics.
