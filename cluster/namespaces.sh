#!/usr/bin/env bash
# Trains on two-node Dask (TLS) and Ray (token) clusters, started as operators start them, and
# checks each model against the local engine's. Each node is a network namespace with no route
# out. Needs root, iproute2 and openssl, with fsauc, dask, ray and python on the PATH.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
head=fsauc-head-$$ node=fsauc-node-$$
head_ip=10.77.0.1 node_ip=10.77.0.2

stop_nodes() {  # Only processes started below are in these namespaces.
  for name in "$head" "$node"; do ip netns pids "$name" | xargs -r kill -9 2>/dev/null || true; done
  wait 2>/dev/null || true
}
clean_up() {
  status=$?
  [ $status = 0 ] || tail -n 20 "$work"/*.log >&2
  stop_nodes
  ip netns del "$head"
  ip netns del "$node"
  rm -rf "$work"
}
ip netns add "$head"
ip netns add "$node"
trap clean_up EXIT
ip -n "$head" link add eth0 type veth peer name eth0 netns "$node"
for pair in "$head $head_ip" "$node $node_ip"; do
  read -r name address <<<"$pair"
  ip -n "$name" address add "$address/24" dev eth0
  ip -n "$name" link set eth0 up
  ip -n "$name" link set lo up
done
on_head() { ip netns exec "$head" "$@"; }
on_node() { ip netns exec "$node" "$@"; }

cd "$work"
mkdir train private
python - <<'PYTHON'
import numpy as np, pandas as pd
for k in range(4):
    x = np.random.default_rng(k).standard_normal((200_000, 30))
    frame = pd.DataFrame(x[:, 1:]).add_prefix("x").assign(y=x[:, :4].sum(axis=1) > 3)
    frame.to_parquet(f"train/{k}.parquet")
PYTHON
cp train/0.parquet private/
fsauc fit train --engine local -o local.json >/dev/null

same_as_local() {
  python -c "import json, sys
assert len({json.load(open(path))['checksum'] for path in sys.argv[1:]}) == 1" local.json "$1.json"
  echo "ok: $1 gives the local engine's model"
}
refused() {  # MESSAGE COMMAND...
  if "${@:2}" >refusal.log 2>&1 || ! grep -q "$1" refusal.log; then exit 1; fi
  echo "ok: refused with '$1'"
}

"$here/make-certificates.sh" tls 2>tls.log
sed "s|/tls/|$work/tls/|g" "$here/dask-tls.yaml" >dask.yaml
tls=(env DASK_CONFIG="$work/dask.yaml")
scheduler=tls://$head_ip:8786
on_head "${tls[@]}" dask scheduler --protocol tls --host $head_ip --dashboard-address 127.0.0.1:0 &>scheduler.log &
# This worker cannot see the folder named private.
on_node unshare --mount sh -c 'mount -t tmpfs none private && exec "$@"' sh \
  "${tls[@]}" dask worker "$scheduler" --host $node_ip --nworkers 2 --nthreads 1 &>worker.log &
on_head "${tls[@]}" timeout 120 python -c "import distributed
distributed.Client('$scheduler', timeout=60).wait_for_workers(2)"
on_head "${tls[@]}" fsauc fit train --scheduler "$scheduler" -o dask.json >/dev/null
same_as_local dask
refused "Cannot reach a Dask scheduler" on_head fsauc fit train --scheduler "$scheduler"
refused "A worker cannot see" on_head "${tls[@]}" fsauc fit private --scheduler "$scheduler"
stop_nodes

# Ray asks cloud metadata addresses where it runs unless this file is in the home folder, and
# `ray start` sends one report even when reports are off.
echo '{}' >ray_bootstrap_config.yaml
export HOME=$work RAY_TMPDIR=$work RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=1 RAY_AUTH_MODE=token
RAY_AUTH_TOKEN=$(openssl rand -hex 32)
export RAY_AUTH_TOKEN
sizes=(--object-store-memory 1000000000)
on_head ray start --head --node-ip-address $head_ip --num-cpus 0 --include-dashboard false "${sizes[@]}" &>head.log
on_node ray start --address $head_ip:6379 --node-ip-address $node_ip --num-cpus 2 "${sizes[@]}" &>node.log
on_head fsauc fit train --ray-address $head_ip:6379 -o ray.json >ray.log 2>&1
same_as_local ray
on_head fsauc sweep train --ray-address $head_ip:6379 --num-samples 2 --knots 0 --storage-path sweep >sweep.log 2>&1
echo "ok: a sweep runs on the second node"
refused "Cannot reach a Ray cluster" on_head env RAY_AUTH_TOKEN=wrong fsauc fit train --ray-address $head_ip:6379
