apiVersion: 1
providers:
  - name: rainbowx
    type: file
    options:
      path: /etc/grafana/provisioning/dashboards
