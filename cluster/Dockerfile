# Build from the repository's root: docker build -f cluster/Dockerfile -t fsauc:0.1.0 .
FROM python:3.11-slim

# KubeRay's health checks call wget. Its job submission needs ray[default].
# hadolint ignore=DL3008
RUN apt-get update && apt-get install -y --no-install-recommends wget \
    && rm -rf /var/lib/apt/lists/*
COPY pyproject.toml README.md /src/
COPY fsauc_dist /src/fsauc_dist
# hadolint ignore=DL3013
RUN pip install --no-cache-dir "/src[all]" "ray[default]" && useradd --create-home --uid 1000 fsauc

USER 1000
WORKDIR /home/fsauc
# Compiled kernels are cached here, since the package's own folder is read-only.
ENV NUMBA_CACHE_DIR=/tmp/numba RAY_USAGE_STATS_ENABLED=0
CMD ["fsauc", "--help"]
