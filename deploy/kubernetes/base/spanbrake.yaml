budgets:
  - name: per-session
    per: session
    usd: 5
  - name: per-user
    per: user
    usd: 100
    window: month
    alert_at: [0.8]
