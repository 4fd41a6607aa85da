# Trains on Kubernetes with KubeRay 1.6 or later. Build deploy/Dockerfile with --target ray --build-arg BUILD=cuda,
# push it, put its name in `image` below, and run: kubectl apply -f deploy/ray/rayjob.yaml
# A job that has ended is not run again by `apply` alone. This keeps the volume, and resumes the run in it:
#   kubectl delete rayjob rainbowx && kubectl apply -f deploy/ray/rayjob.yaml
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
  # Actors that do not fit are what makes the autoscaler add pods.
  entrypoint: rainbowx train pong --ray auto --device cuda --actors 64 --out /runs/pong --resume
  backoffLimit: 3  # if the head is lost
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    enableInTreeAutoscaling: true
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
                env:
                  - {name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64}  # where GKE mounts the driver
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
