# Any Debian 12 or Ubuntu 22.04 image, or later, will do. The container runtime supplies the driver.
ARG BASE=debian:bookworm-slim
FROM ${BASE}

# CUDA 12's cuBLAS runs on drivers from R525 and on GPUs from Maxwell on.
ARG CUBLAS=nvidia-cublas-cu12

USER root
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates python3 python3-venv \
 && rm -rf /var/lib/apt/lists/* \
 && python3 -m venv /opt/gpucheck \
 && /opt/gpucheck/bin/pip install --no-cache-dir --no-deps "${CUBLAS}" \
 && useradd --uid 10001 --create-home gpucheck

COPY pyproject.toml README.md LICENSE /src/
COPY gpucheck /src/gpucheck
COPY probes /src/probes
RUN /opt/gpucheck/bin/pip install --no-cache-dir /src && rm -rf /src

ENV PATH=/opt/gpucheck/bin:${PATH} NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001
WORKDIR /home/gpucheck
ENTRYPOINT ["gpucheck"]
