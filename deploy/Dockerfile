# From the repository's root:  docker build -f deploy/Dockerfile --target cpu -t scorer:cpu .
ARG BASE=debian:bookworm-slim

# Debian keeps only the latest version of each package, so pins would soon break the build.
# hadolint global ignore=DL3006,DL3008
FROM ${BASE} AS base
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libnuma1 python3-venv tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home scorer \
    && install -d -o scorer -g scorer /models
COPY requirements /src/requirements
RUN python3 -m venv /opt/uv \
    && /opt/uv/bin/pip install --no-cache-dir --require-hashes -r /src/requirements/uv.txt \
    && python3 -m venv --without-pip /opt/scorer
ENV PATH=/opt/scorer/bin:$PATH \
    UV_PYTHON=/opt/scorer UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1 \
    SCORER_HOST=0.0.0.0 SCORER_JSON_LOGS=1 \
    HF_HOME=/models/huggingface XDG_CACHE_HOME=/models/cache TRITON_CACHE_DIR=/models/cache/triton
VOLUME /models
EXPOSE 8000
# The port is closed until the model has loaded, and a first start downloads it.
HEALTHCHECK --start-period=30m --interval=10s --timeout=5s CMD ["python", "-c", \
    "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.getenv('SCORER_PORT', 8000))); c.request('GET', '/health'); exit(c.getresponse().status != 200)"]
# As process 1, scorer would ignore SIGTERM while its model loads.
ENTRYPOINT ["tini", "--", "scorer"]
CMD ["serve"]

FROM base AS gpu
# Triton compiles a small launcher in C when the service starts.
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ python3-dev \
    && rm -rf /var/lib/apt/lists/* \
    && /opt/uv/bin/uv pip sync --require-hashes /src/requirements/gpu.txt
COPY pyproject.toml README.md /src/
COPY scorer /src/scorer
RUN /opt/uv/bin/uv pip install --no-deps --no-build-isolation /src
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001

FROM base AS cpu
RUN /opt/uv/bin/uv pip sync --require-hashes /src/requirements/cpu.txt
COPY pyproject.toml README.md /src/
COPY scorer /src/scorer
RUN /opt/uv/bin/uv pip install --no-deps --no-build-isolation /src
USER 10001
