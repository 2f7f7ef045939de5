# The config that `docker compose up -d` reads. `llm-cb init` writes one with every key.
# The addresses of Redis and of the host's Ollama are in compose.yaml; a key set here wins.

limits:                                 # null turns one off
  daily_limit_usd: 50
  max_spend_per_minute_usd: 5.00
  max_spend_per_hour_usd: 20.00
  max_consecutive_identical_prompts: 4
  max_stale_steps: 5
  max_stale_spend_usd: 2.00
  timezone: null                        # UTC in a container; write yours, such as Europe/Paris

# Tried in order when the provider is down or the budget is spent. Keys go in .env, beside compose.yaml.
fallback:
  # - {provider: openrouter, model: z-ai/glm-5, api_key_env: OPENROUTER_API_KEY}
  # - {provider: ollama, model: "qwen3:8b"}

notifications:
  system_bell: false
  webhook:
    enabled: false
    url: ""
    format: json_summary                # or slack, discord
