# Set POSTGRES_PASSWORD and QDEPOT_ADMIN_KEYS, then: docker compose up --scale worker=3

x-qdepot: &qdepot
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    database:
      condition: service_healthy

x-database: &database
  QDEPOT_DATABASE_URL: postgresql://qdepot@database/qdepot
  # Apart from the URL, so that it may hold any character.
  PGPASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD to a secret of your own}

services:
  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: qdepot
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD to a secret of your own}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "qdepot"]
      interval: 2s
      retries: 30

  api:
    <<: *qdepot
    command: ["qdepot", "serve", "--job-workers", "0"]
    environment:
      <<: *database
      QDEPOT_ADMIN_KEYS: ${QDEPOT_ADMIN_KEYS:?Set QDEPOT_ADMIN_KEYS to a secret of your own}
      QDEPOT_READ_KEYS: ${QDEPOT_READ_KEYS:-}
      QDEPOT_FEEDBACK_KEYS: ${QDEPOT_FEEDBACK_KEYS:-}
    ports:
      - "8000:8000"

  worker:
    <<: *qdepot
    command: ["qdepot", "worker"]
    environment: *database
    healthcheck:
      disable: true

volumes:
  database:
