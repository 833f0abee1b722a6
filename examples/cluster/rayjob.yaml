# A RayJob for KubeRay 1.6 or later. NOT RUN: no Kubernetes cluster was at hand. Its fields follow
# KubeRay's published API, and its pod templates are valid by Kubernetes' own schema.
#
# MY_IMAGE is Ray 2.61 with thawtune installed and your sweep.yaml and modules in /sweep.
# The secret holds AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_DEFAULT_REGION.
# If the head is lost, apply the file again with `thawtune resume s3://MY_BUCKET/runs/first` as its entrypoint.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: thawtune
spec:
  entrypoint: thawtune run /sweep/sweep.yaml --out s3://MY_BUCKET/runs/first --set resources.gpus=1
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token} # Ray does not start without a token; KubeRay makes one and hands it to each pod
    enableInTreeAutoscaling: true # or minReplicas and maxReplicas have no effect
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - name: head
              image: MY_IMAGE
              envFrom: [{secretRef: {name: s3-credentials}}]
              resources: {limits: {cpu: "2", memory: 8Gi}}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 1
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: MY_IMAGE
                envFrom: [{secretRef: {name: s3-credentials}}]
                resources: {limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: 1}}
