# docker compose -f docker-compose.yml -f docker-compose.gpu.yml up    needs the NVIDIA Container Toolkit
services:
  learner:
    build:
      args:
        BUILD: cuda
    image: rainbowx-cuda  # apart from the CPU image, which `up` would otherwise reuse
    pull_policy: build
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
