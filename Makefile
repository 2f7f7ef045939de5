COMPOSE ?= docker compose
PYTEST ?= uv run pytest

.PHONY: build up down down-v restart logs status test test-unit test-integration test-coverage clean

build:
	$(COMPOSE) build

up:
	$(COMPOSE) up -d

down:
	$(COMPOSE) down

# Also deletes the ledger and every total.
down-v:
	$(COMPOSE) down -v

restart:
	$(COMPOSE) restart proxy-engine

logs:
	$(COMPOSE) logs -f

status:
	$(COMPOSE) exec proxy-engine llm-cb status

test:
	$(PYTEST)

test-unit:
	$(PYTEST) -m "not integration and not clients"

test-integration:
	$(PYTEST) -m "integration and not clients"

test-coverage:
	$(PYTEST) --cov=llm_circuit_breaker --cov-report=term --cov-report=html

clean:
	rm -rf dist htmlcov .coverage .pytest_cache .mypy_cache .ruff_cache .import_linter_cache
