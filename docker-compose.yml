# Hooklake with its own bucket and Trino, on one machine:
#   GITHUB_WEBHOOK_SECRET=... docker compose up --build --wait
name: hooklake

x-bucket-keys: &bucket-keys
  AWS_ACCESS_KEY_ID: hooklake
  AWS_SECRET_ACCESS_KEY: ${BUCKET_SECRET_KEY:-only-on-this-network}
  AWS_DEFAULT_REGION: us-east-1

x-hooklake: &hooklake
  build: .
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    bucket: { condition: service_completed_successfully }
    trino: { condition: service_healthy }

x-checks: &checks
  interval: 5s
  timeout: 5s
  start_period: 2m

services:
  receiver:
    <<: *hooklake
    command: [receiver]
    environment:
      <<: *bucket-keys
      GITHUB_WEBHOOK_SECRET: ${GITHUB_WEBHOOK_SECRET:-}
    ports: ["8000:8000", "127.0.0.1:8001:8001"]
    volumes: ["./deploy/config:/etc/hooklake:ro", "spool:/var/lib/hooklake"]
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8001/readyz')"]

  compactor:
    <<: *hooklake
    command: [compactor]
    environment: *bucket-keys
    ports: ["127.0.0.1:8002:8002"]
    volumes: ["./deploy/config:/etc/hooklake:ro"]
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8002/readyz')"]

  seaweedfs:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # By default the number of volumes follows from the free space, and a small disk gets too few.
    command: [server, -s3, -dir=/data, -ip=seaweedfs, -ip.bind=0.0.0.0, -master.telemetry=false,
              -volume.max=4000, -master.volumeSizeLimitMB=1024]
    environment: *bucket-keys
    volumes: ["bucket:/data"]
    healthcheck:
      <<: *checks
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]

  bucket:
    image: chrislusf/seaweedfs:4.18
    entrypoint: [sh, -c]
    command: ["echo 's3.bucket.create -name hooks' | weed shell -master=seaweedfs:9333 || true"]
    depends_on:
      seaweedfs: { condition: service_healthy }

  trino:
    image: trinodb/trino:434
    restart: unless-stopped
    environment:
      <<: *bucket-keys
      S3_ENDPOINT: http://seaweedfs:8333
      METASTORE_DIR: file:///data/trino/metastore
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["./deploy/trino:/etc/trino/catalog:ro", "metastore:/data/trino"]
    healthcheck:
      <<: *checks
      test: [CMD, /usr/lib/trino/bin/health-check]

volumes:
  bucket:
  metastore:
  spool:
