# A Dask cluster on one host. No port is published: only these containers can reach the scheduler.
x-member: &member
  image: fsauc:0.1.0
  build: {context: .., dockerfile: cluster/Dockerfile}
  user: ${FSAUC_USER:?Set FSAUC_USER to your uid:gid, which owns the key and the data}
  environment:
    DASK_CONFIG: /etc/dask-tls.yaml
    HOME: /tmp
  working_dir: /data
  volumes:
    - ./dask-tls.yaml:/etc/dask-tls.yaml:ro
    - ${FSAUC_TLS:?Set FSAUC_TLS to the folder from make-certificates.sh}:/tls:ro
    - ${FSAUC_FOLDER:?Set FSAUC_FOLDER to the folder of your data}:/data

services:
  scheduler:
    <<: *member
    command: dask scheduler --protocol tls --dashboard-address 127.0.0.1:8787
  worker:
    <<: *member
    command: >-
      dask worker tls://scheduler:8786 --nthreads 1 --memory-limit 2GB
      --dashboard-address 127.0.0.1:0
    depends_on: [scheduler]
    deploy: {replicas: 4}
  fsauc:
    <<: *member
    entrypoint: [fsauc]
    depends_on: [worker]
    profiles: [client]
