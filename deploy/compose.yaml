# Two replicas behind nginx, on PostgreSQL. From the project's root:
#   docker compose --env-file .env --file deploy/compose.yaml up --build
# .env needs TAILRACE_TOKEN, POSTGRES_PASSWORD (letters and digits) and your providers' keys.
name: tailrace

x-replica: &replica
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  env_file: ../.env
  environment:
    TAILRACE_DATABASE_URL: postgresql://tailrace:${POSTGRES_PASSWORD:?}@postgres/tailrace
    TAILRACE_TOKEN: ${TAILRACE_TOKEN:?}
  depends_on:
    postgres:
      condition: service_healthy
  restart: unless-stopped
  stop_grace_period: 40s # longer than the server's own grace

services:
  tailrace-1: *replica
  tailrace-2: *replica

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: tailrace
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "tailrace"]
      interval: 2s
      retries: 30
    restart: unless-stopped

  nginx:
    image: nginx:stable
    ports:
      - "8080:8080"
    volumes:
      - ./nginx.conf:/etc/nginx/conf.d/default.conf:ro
    depends_on: [tailrace-1, tailrace-2]
    restart: unless-stopped

volumes:
  database:
