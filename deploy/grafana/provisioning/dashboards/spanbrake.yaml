apiVersion: 1
providers:
  - name: spanbrake
    folder: spanbrake
    type: file
    options:
      path: /etc/grafana/dashboards
