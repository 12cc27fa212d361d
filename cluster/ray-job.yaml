# For KubeRay 1.5.1 or later, which makes a token and gives it to the cluster and the submitter.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: fsauc
spec:
  entrypoint: >-
    fsauc fit s3://BUCKET/train --label y --ray-address auto
    --checkpoint s3://BUCKET/run --output s3://BUCKET/model.json
  shutdownAfterJobFinishes: true
  backoffLimit: 2  # A retry resumes from the checkpoint.
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    headGroupSpec:
      serviceType: ClusterIP  # Never LoadBalancer or NodePort: a head runs any code it is sent.
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - name: head
              image: &image fsauc:0.1.0
              envFrom: &credentials
                - secretRef: {name: fsauc-storage, optional: true}
              resources: &resources
                requests: {cpu: "4", memory: 8Gi}
                limits: {cpu: "4", memory: 8Gi}
    workerGroupSpecs:
      - groupName: workers
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                envFrom: *credentials
                resources: *resources
