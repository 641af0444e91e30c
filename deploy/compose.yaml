# Put your keys and task files in deploy/config/, and then:
#   docker compose -f deploy/compose.yaml up --detach --wait
name: scorer
services:
  scorer:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      target: cpu  # For a GPU, write gpu here and add the line `gpus: all` to the service.
    # Add such flags as --task=router=/etc/scorer/router.toml
    command: [serve, --api-key-file=/etc/scorer/keys]
    ports: ["127.0.0.1:8000:8000"]
    volumes:
      - models:/models
      # The folder and not its files: a file that is replaced would keep its old content here.
      - ./config:/etc/scorer:ro
    shm_size: 1gb
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 45s  # --drain-timeout is 30 s, and the engine takes a few more to close.
    restart: unless-stopped
volumes:
  models:
