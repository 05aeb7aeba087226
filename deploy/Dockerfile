# From the root of the checkout; see docs/deployment.md.
#   docker build -f deploy/Dockerfile --target cpu -t connectome-edge:cpu .
#   docker build -f deploy/Dockerfile --target nvidia -t connectome-edge:nvidia .

FROM python:3.12-slim AS wheel
COPY . /source
RUN pip wheel --no-deps --wheel-dir /wheel /source

FROM python:3.12-slim AS base
RUN useradd --uid 1000 --no-create-home --home-dir /tmp connectome \
    && install -d -m 1777 /cache /data
ENV HOME=/tmp XDG_CACHE_HOME=/cache NUMBA_CACHE_DIR=/opt/kernels PIP_NO_CACHE_DIR=1
WORKDIR /data
CMD ["connectome-run", "--help"]

FROM base AS cpu
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    pip install "$(ls /wheel/*.whl)[cpu,serve,bids,study]"
# Compile the kernels now. Numba reads only a cache that it can write to, whatever --user says.
RUN XDG_CACHE_HOME=/tmp/cache connectome-run --demo --device cpu -o /tmp/demo \
    && rm -rf /tmp/demo /tmp/cache && chmod -R a+rwX /opt/kernels
USER 1000

# CUDA, cuDNN and TensorRT come as wheels, and the NVIDIA Container Toolkit mounts the driver.
FROM base AS nvidia
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    pip install "$(ls /wheel/*.whl)[gpu,serve,bids,study]"
RUN XDG_CACHE_HOME=/tmp/cache connectome-run --demo --device cpu -o /tmp/demo \
    && rm -rf /tmp/demo /tmp/cache && chmod -R a+rwX /opt/kernels
USER 1000
