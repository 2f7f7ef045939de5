FROM python:3.12-slim AS build
RUN pip install --no-cache-dir uv
ENV UV_PROJECT_ENVIRONMENT=/opt/llm-cb UV_COMPILE_BYTECODE=1 UV_PYTHON_DOWNLOADS=never
WORKDIR /source
COPY pyproject.toml uv.lock README.md LICENSE ./
RUN uv sync --frozen --no-dev --all-extras --no-install-project
COPY src src
RUN uv sync --frozen --no-dev --all-extras --no-editable

FROM python:3.12-slim
RUN useradd --uid 10001 --home-dir /data --create-home breaker
COPY --from=build /opt/llm-cb /opt/llm-cb
ENV PATH=/opt/llm-cb/bin:$PATH XDG_DATA_HOME=/data PYTHONUNBUFFERED=1
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8530 8531
HEALTHCHECK --interval=15s --timeout=5s --start-period=15s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8531); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["llm-cb"]
CMD ["serve", "--host", "0.0.0.0"]
