# docker compose -f docker-compose.yml -f docker-compose.gpu.yml up    needs the NVIDIA Container Toolkit
services:
  learner:
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
