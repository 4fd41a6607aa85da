# Box2D has no wheel for this Python. Compiling it here keeps the compiler out of the image.
FROM python:3.14-slim AS box2d
RUN apt-get update && apt-get install -y --no-install-recommends g++ swig
RUN pip wheel --no-deps --wheel-dir /wheels box2d-py==2.3.8

FROM python:3.14-slim AS base

# torch is by far the largest download, so it gets a layer that outlives changes to the code.
# BUILD is cpu, or cuda for PyPI's build, which is 6 GB. TORCH may name a version.
ARG BUILD=cpu
ARG TORCH=torch
RUN case "$BUILD" in \
      cpu) pip install --no-cache-dir --index-url https://download.pytorch.org/whl/cpu "$TORCH" ;; \
      cuda) pip install --no-cache-dir "$TORCH" ;; \
      *) echo "BUILD must be cpu or cuda" >&2; exit 1 ;; \
    esac
COPY . /src
COPY --from=box2d /wheels /wheels
ARG EXTRAS=all,box2d
RUN pip install --no-cache-dir --find-links /wheels "/src[$EXTRAS]"
RUN useradd --create-home --uid 1000 rainbowx && install -d -o rainbowx /runs

# For KubeRay: the launcher starts Redis itself, and KubeRay's probes use wget.
FROM base AS ray
RUN apt-get update && apt-get install -y --no-install-recommends redis-server wget && rm -rf /var/lib/apt/lists/*
USER rainbowx

FROM base
USER rainbowx
CMD ["rainbowx", "--help"]
