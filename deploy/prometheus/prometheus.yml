global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: spanbrake
    authorization:
      credentials_file: token
    static_configs:
      - targets: ["spanbrake:9464"]
