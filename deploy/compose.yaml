# A fleet on one Docker host. docs/fleets.md explains it.
name: outlast

x-outlast: &outlast
  build:
    context: ..
    dockerfile: deploy/Dockerfile
    args:
      WORKSPACE: ${WORKSPACE:-examples/support}
  env_file:
    - { path: .env, required: false } # For the model's variables, and your own.
  environment:
    OUTLAST_DATABASE_URL: postgresql://outlast:${DB_PASSWORD:?set it in deploy/.env}@postgres/outlast
    OUTLAST_SECRET_KEY: ${OUTLAST_SECRET_KEY:?set it in deploy/.env}
    OUTLAST_URL: ${OUTLAST_URL:-http://127.0.0.1:4242}
    OUTLAST_STORAGE_URL: s3://outlast/objects
    OUTLAST_S3_ENDPOINT: http://s3:8333
    AWS_ACCESS_KEY_ID: outlast
    AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?set it in deploy/.env}
    OUTLAST_TEMPORAL_ADDRESS: temporal:7233
    OUTLAST_TEMPORAL_UI_URL: http://127.0.0.1:8233
  restart: unless-stopped
  stop_grace_period: 50s # OUTLAST_GRACE, and 20 s more.
  depends_on:
    migrate: { condition: service_completed_successfully }
    s3: { condition: service_started }
    temporal: { condition: service_started }

services:
  migrate:
    <<: *outlast
    command: [outlast, db, upgrade]
    restart: "no"
    depends_on:
      postgres: { condition: service_healthy }

  web:
    <<: *outlast
    command: [outlast, serve, --host, 0.0.0.0, --no-worker]
    ports: ["127.0.0.1:4242:4242"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:4242/ready')"]
      interval: 10s

  worker:
    <<: *outlast
    command: [outlast, worker]
    deploy: { replicas: 3 }

  postgres:
    image: pgvector/pgvector:pg18
    environment:
      POSTGRES_USER: outlast
      POSTGRES_PASSWORD: ${DB_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, outlast]
      interval: 2s
      retries: 30
    restart: unless-stopped

  s3:
    image: chrislusf/seaweedfs:4.18
    command: [server, -s3, -s3.config=/etc/s3.json, -master.telemetry=false, -dir=/data]
    configs: [{ source: s3, target: /etc/s3.json }]
    volumes: ["s3:/data"]
    restart: unless-stopped

  # Temporal's development server. It needs no volume, since the database is enough to go on.
  temporal:
    image: temporalio/temporal:1.7.0
    command:
      - server
      - start-dev
      - --ip=0.0.0.0
      - --dynamic-config-value=matching.enableFairness=true
      - --dynamic-config-value=history.transferProcessorMaxPollRPS=1000
    ports: ["127.0.0.1:8233:8233"]
    restart: unless-stopped

configs:
  s3:
    content: >-
      {"identities": [{"name": "outlast", "actions": ["Admin"],
      "credentials": [{"accessKey": "outlast", "secretKey": "${S3_SECRET}"}]}]}

volumes:
  postgres:
  s3:
