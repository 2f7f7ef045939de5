name: llm-cb

services:
  proxy-engine:
    build: .
    restart: unless-stopped
    # On loopback only: that is what makes `trusted_network` safe.
    ports:
      - "127.0.0.1:8530:8530"
      - "127.0.0.1:8531:8531"
    environment:
      LLM_CB_CONFIG: /config/killswitch.yaml
      LLM_CB_DEFAULTS: |
        store_url: redis://state-db:6379
        trusted_network: true
        allowed_hosts: [proxy-engine]
        routing: {providers: {ollama: {base_url: "http://host.docker.internal:11434"}}}
    env_file:
      - path: .env
        required: false
    volumes:
      - ./config:/config:ro
      - ledger:/data
    extra_hosts:
      - host.docker.internal:host-gateway
    stop_grace_period: 40s # streams get 30 s to finish
    depends_on:
      state-db:
        condition: service_healthy

  state-db:
    image: redis:7-alpine
    restart: unless-stopped
    command: ["redis-server", "--appendonly", "yes"]
    volumes:
      - state:/data
    healthcheck:
      test: ["CMD", "redis-cli", "ping"]
      interval: 5s

volumes:
  ledger:
  state:
