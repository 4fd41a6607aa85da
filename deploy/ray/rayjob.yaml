# Trains on Kubernetes with KubeRay 1.6 or later. Build deploy/Dockerfile with --target ray, push it, put its name in
# `image` below, and run: kubectl apply -f deploy/ray/rayjob.yaml
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: rainbowx-runs
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 20Gi
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: rainbowx
spec:
  entrypoint: rainbowx train pong --ray auto --device cuda --out /runs/pong
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    authOptions:
      mode: token
    rayVersion: "2.61.0"
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # its cores are for Redis and the replay service
        disable-usage-stats: "true"
      template:
        spec:
          securityContext:
            fsGroup: 1000
          containers:
            - name: head
              image: &image rainbowx:ray
              resources:
                limits: {cpu: "4", memory: 16Gi}
              volumeMounts:
                - {name: runs, mountPath: /runs}
          volumes:
            - name: runs
              persistentVolumeClaim:
                claimName: rainbowx-runs
    workerGroupSpecs:
      - groupName: learner
        replicas: 1
        minReplicas: 1
        maxReplicas: 1
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: learner
                image: *image
                resources:
                  limits: {cpu: "2", memory: 24Gi, nvidia.com/gpu: "1"}
      - groupName: actors
        replicas: 2
        minReplicas: 1
        maxReplicas: 32
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: actors
                image: *image
                resources:
                  limits: {cpu: "16", memory: 16Gi}
