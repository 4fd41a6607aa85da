global:
  scrape_interval: 5s
scrape_configs:
  - job_name: rainbowx
    static_configs:
      - targets: ["dashboard:8765"]
