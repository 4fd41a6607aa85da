# docker compose up    trains, and serves the dashboard at http://127.0.0.1:8765
# The variables are described in docs/cluster.md.
name: rainbowx

x-role: &role
  build:
    context: .
    dockerfile: deploy/Dockerfile
  init: true
  # Each command restarts its own worker, so this is for the container alone. A finished run exits with 0.
  restart: on-failure:10
  stop_grace_period: 70s
  depends_on:
    redis:
      condition: service_healthy
  working_dir: /code
  volumes:
    - runs:/runs
    - secret:/secret:ro
    - ${RAINBOWX_CODE:-./examples}:/code:ro
  environment: &environment
    RAINBOWX_REDIS_FILE: /secret/url
    RAINBOWX_HEALTH_FILE: /tmp/healthy
  healthcheck: &health
    test: [CMD-SHELL, 'test -n "$$(find "$$RAINBOWX_HEALTH_FILE" -mmin -1)"']
    interval: 10s
    start_period: 60s

services:
  redis:
    image: redis:7-alpine
    # The first start makes a password. It stays in the volume, and no command line shows it.
    command:
      - sh
      - -ec
      - |
        test -s /data/password || od -An -N24 -tx1 /dev/urandom | tr -d ' \n' > /data/password
        password=$${PASSWORD:-$$(cat /data/password)}
        echo "redis://:$$password@redis:6379" > /data/url
        echo "requirepass \"$$password\"" > /data/redis.conf
        exec redis-server /data/redis.conf --save "" --appendonly no
    environment:
      PASSWORD: ${RAINBOWX_PASSWORD:-}
    user: redis
    volumes: [secret:/data]
    restart: on-failure
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -qE 'PONG|NOAUTH'"]
      interval: 2s

  learner:
    <<: *role
    command: [rainbowx, learner, --out, "/runs/${RAINBOWX_RUN:-default}"]
    environment:
      <<: *environment
      RAINBOWX_ENV: ${RAINBOWX_ENV:-CartPole-v1}
      RAINBOWX_SETTINGS: ${RAINBOWX_SETTINGS:-}

  replay:
    <<: *role
    command: [rainbowx, replay, --run, "${RAINBOWX_RUN:-default}"]

  actors:
    <<: *role
    command: [rainbowx, actor, --run, "${RAINBOWX_RUN:-default}"]

  evaluator:
    <<: *role
    command: [rainbowx, evaluator, --run, "${RAINBOWX_RUN:-default}"]

  dashboard:
    <<: *role
    command: [rainbowx, dashboard, --host, 0.0.0.0, --port, "8765"]
    ports: ["127.0.0.1:${RAINBOWX_PORT:-8765}:8765"]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8765/metrics')"]

  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    volumes: ["./deploy/monitoring/prometheus.yml:/etc/prometheus/prometheus.yml:ro"]

  grafana:
    profiles: [monitoring]
    image: grafana/grafana:12.1.0
    depends_on: [prometheus]
    ports: ["127.0.0.1:3000:3000"]
    volumes: ["./deploy/monitoring/grafana:/etc/grafana/provisioning:ro"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/rainbowx.json

volumes:
  runs:
  secret:
