# llm-cb's config, with every key at its default. `llm-cb doctor` checks it, and a running
# `llm-cb serve` takes up changes. Amounts are US dollars. null turns a limit off.

limits:
  # Budgets. Once one is spent a local fallback answers, or else calls are refused. 0 allows no paid call.
  daily_limit_usd: 50
  monthly_limit_usd: null
  total_limit_usd: null
  run_limit_usd: null                   # for each run name, over all its uses

  # Runaways. These trip the breaker, which stays tripped until `llm-cb reset`.
  max_spend_per_minute_usd: 5.00        # one honest turn on a cold cache can cost $1.50
  max_spend_per_hour_usd: 20.00
  max_consecutive_identical_prompts: 4
  max_stale_steps: 5                    # steps in a row that only repeat earlier calls and results
  max_stale_spend_usd: 2.00             # what such a streak, or fast polling, may cost
  exempt_tools: []                      # tools whose repeats are no loop

  timezone: null                        # where days and months begin, e.g. Europe/Paris; null is this machine's
  on_trip: refuse                       # or local: a local fallback answers while tripped
  allow_unmetered: []                   # paid paths to let through unpriced, e.g. /v1/batches

# Tried in order when the provider that the caller asked for is down, or a budget is spent.
fallback:
  # - provider: openrouter
  #   model: z-ai/glm-5
  #   api_key_env: OPENROUTER_API_KEY   # the variable's name, never the key
  # - provider: ollama
  #   model: qwen3:8b
  #   max_context: 32768                # the most tokens to load it with
  # - provider: llamacpp                # any other name is a server that speaks OpenAI Chat
  #   model: default
  #   name: workstation                 # in the ledger and the log
  #   base_url: http://localhost:8080/v1
  #   local: true                       # free

routing:
  default_openai_provider: openai       # for an OpenAI-style call whose key and model name no other
  # Built in: anthropic, openai, deepseek, openrouter, gemini, groq, mistral, xai, ollama.
  providers:
    # openai: {base_url: "https://gateway.example.com/v1"}
    # lmstudio: {base_url: "http://localhost:1234/v1", local: true}
  first_byte_timeout_s: 90              # how long a stream may take to begin before a fallback is tried
  reply_timeout_s: 540                  # the same for a reply that isn't streamed

# Dollars per million tokens. `llm-cb prices MODEL` shows the built-in price.
pricing_matrix:
  default_input_cost_per_m: 10.00       # for unknown models
  default_output_cost_per_m: 50.00
  models:
    # my-model:
    #   input_cost_per_m: 3.00
    #   output_cost_per_m: 15.00
    #   cache_read_cost_per_m: 0.30
    #   cache_write_cost_per_m: 3.75

# On a trip, a change of tier, and at 80% and 100% of a budget.
notifications:
  system_bell: true
  webhook:
    enabled: false
    url: ""
    format: json_summary                # or slack, discord
  apprise: []                           # Apprise URLs; needs llm-cb[apprise]

# These two need a restart.
ledger_path: null                       # null is your data folder; a relative path starts at this file
store_url: null                         # redis://... shares budgets between machines; needs llm-cb[redis]

admin_token_env: null                   # names a variable that holds a token; needed beyond loopback,
trusted_network: false                  # unless this is true
allowed_hosts: []                       # host names to answer to, besides localhost
