# spanbrake's config. Every key is optional: with none, all spend is counted, the
# detectors run, and no cap applies. `spanbrake check` says what this file means.
# To switch a setting on, remove the "# " before it.

budgets:
  # Shadow mode reports what a cap would stop, and stops nothing. Remove that line
  # once the cap suits you. `spanbrake tune TRACES` proposes one from your own runs.
  - name: per-session
    per: session              # request, session, user, service, model, provider, global or an attribute
    usd: 1.00                 # or tokens, or calls
    on_exceed: halt           # halt, truncate, degrade_model or warn
    shadow: true

  # - name: per-user
  #   per: user
  #   usd: 50
  #   window: month           # hour, day, week or month by the calendar, or a rolling one such as 10m
  #   timezone: Asia/Tokyo
  #   alert_at: [0.5, 0.8]
  #   on_exceed: degrade_model
  #   degrade_to: {gpt-4o: gpt-4o-mini}

  # - name: per-tenant
  #   per: tenant.id
  #   tokens: 20000000
  #   window: day
  #   where: {model: "gpt-*"} # count only these calls
  #   overrides: {acme: 90000000}

# Where the ledger is kept: memory, sqlite:///FILE or redis://HOST. By default, a file
# in your state directory. Processes that share a cap must share a store.
# store: redis://localhost:6379

# USD per million tokens, for models that the bundled list lacks or that you pay less for.
# prices:
#   acme-1: {input: 1.00, output: 2.00}

# Your own attributes for the session and user, read before the usual ones.
# identity:
#   session: [app.thread_id]
#   user: [app.account_id]

# The detectors are all on. These are the settings most worth knowing.
# detectors:
#   cooldown: 5m              # how long a loop, failure or quality break outlasts its cause
#   loop:
#     repeats: 5              # stop when a fruitless call comes back this often, or any other twice as often
#     polling_tools: [get_job_status]
#   failure:
#     same_errors: 40         # or a tool's error this often, whatever the arguments
#   drift:
#     enabled: false
#   corrections:
#     examples: false         # keep no text of users' corrections

# Whole words or phrases that block a user's message, or an answer.
# guardrail:
#   input: [project falcon]
#   output: [internal only]

# Send alerts and circuit breaks to Slack, or as JSON to any other URL.
# notify:
#   - url_env: SLACK_WEBHOOK_URL

# One line of JSON for each decision.
# decision_log: decisions.jsonl
