# For the Dask Kubernetes operator. docs/clusters.md creates the secrets and the ConfigMap.
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: fsauc
spec:
  job:
    spec:
      # The operator deletes the cluster only once this pod has succeeded or failed, and a pod
      # that restarts never fails. So the command itself tries three times, from the checkpoint.
      restartPolicy: Never
      containers:
        - name: job
          image: &image fsauc:0.1.0
          command: [sh, -c, 'for try in 1 2 3; do "$@" && exit; done; exit 1', retry]
          args: [fsauc, fit, "s3://BUCKET/train", --label, "y", --scheduler, "tls://fsauc-scheduler:8786",
                 --checkpoint, "s3://BUCKET/run", --output, "s3://BUCKET/model.json"]
          env: &env
            - {name: DASK_CONFIG, value: /config/dask-tls.yaml}
          envFrom: &credentials
            - secretRef: {name: fsauc-storage, optional: true}
          volumeMounts: &mounts
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: config, mountPath: /config, readOnly: true}
          resources: &resources
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
      volumes: &volumes
        - {name: tls, secret: {secretName: fsauc-tls}}
        - {name: config, configMap: {name: fsauc-dask}}
  cluster:
    spec:
      scheduler:
        spec:
          containers:
            - name: scheduler
              image: *image
              args: [dask, scheduler, --protocol, tls, --dashboard-address, "127.0.0.1:8787"]
              ports:
                - {name: tcp-comm, containerPort: 8786}
              readinessProbe:
                tcpSocket: {port: tcp-comm}
              env: *env
              volumeMounts: *mounts
              resources: *resources
          volumes: *volumes
        service:
          type: ClusterIP  # Never LoadBalancer or NodePort: a scheduler runs any code it is sent.
          selector: {dask.org/cluster-name: fsauc, dask.org/component: scheduler}
          ports:
            - {name: tcp-comm, port: 8786, targetPort: tcp-comm}
      worker:
        # Set this before applying the file. To retire workers the operator would need the
        # scheduler's HTTP port, which has no authentication and so stays on loopback.
        replicas: 8
        spec:
          containers:
            - name: worker
              image: *image
              # Keep the memory limit equal to the pod's: Dask's own guess is a core's share of it.
              args: [dask, worker, "tls://fsauc-scheduler:8786", --name, $(DASK_WORKER_NAME),
                     --nthreads, "1", --memory-limit, 2GiB, --dashboard-address, "127.0.0.1:0"]
              env: *env
              envFrom: *credentials
              volumeMounts: *mounts
              resources: *resources
          volumes: *volumes
