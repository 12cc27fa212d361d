#!/usr/bin/env bash
# Runs slurm.py on a real SLURM of one node, and checks its model against the local engine's.
# Needs root, Debian's slurmctld, slurmd, slurm-client and munge, and on the PATH a python with
# fsauc_dist and dask-jobqueue. The daemons listen on every interface, so run this in a network
# namespace that has only loopback:
#     unshare --net sh -c 'ip link set lo up && cluster/slurm-node.sh'
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
if [ "$(ip -o link | wc -l)" -gt "$(ip -o link | grep -cE ' lo:|state DOWN')" ]; then
  echo "Run this where only loopback is up: see the top of the script." >&2
  exit 2
fi
# SLURM resolves no address at all on a machine whose only one is 127.0.0.1.
ip address replace 127.0.0.2/8 dev lo
work=$(mktemp -d)
chmod 711 "$work" # munged wants its socket within everyone's reach.
export SLURM_CONF=$work/slurm.conf
daemons=()

clean_up() {
  status=$?
  [ $status = 0 ] || tail -n 20 "$work"/*.log "$work"/slurm-*.out >&2 || true
  timeout 10 scancel --me || true
  for _ in {1..20}; do [ -n "$(timeout 2 squeue --noheader)" ] && sleep 1 || break; done
  kill "${daemons[@]}" 2>/dev/null || true
  wait
  rm -rf "$work"
}
trap clean_up EXIT
cd "$work"
mkdir state spool train

mungekey --create --keyfile munge.key
munged --foreground --key-file munge.key --socket "$work/munge.socket" \
  --pid-file munge.pid --seed-file munge.seed &>munge.log &
daemons+=($!)
cat >slurm.conf <<CONF
ClusterName=fsauc
SlurmctldHost=$(hostname -s)(127.0.0.1)
AuthInfo=socket=$work/munge.socket
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
MailProg=/bin/true
NodeName=node NodeHostname=$(hostname -s) NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=main Nodes=node Default=YES
CONF
echo CgroupPlugin=cgroup/v1 >cgroup.conf # Version 2 needs systemd, and no job here uses either.
until [ -S munge.socket ]; do kill -0 "${daemons[0]}" && sleep 0.2; done
slurmctld -D &>slurmctld.log &
daemons+=($!)
slurmd -D -N node &>slurmd.log &
daemons+=($!)
timeout 60 sh -c 'until [ "$(sinfo --noheader -o %t)" = idle ]; do sleep 1; done'

python - <<'PYTHON'
import numpy as np, pandas as pd
for k in range(4):
    x = np.random.default_rng(k).standard_normal((200_000, 30))
    frame = pd.DataFrame(x[:, 1:]).add_prefix("x").assign(y=x[:, :4].sum(axis=1) > 3)
    frame.to_parquet(f"train/{k}.parquet")
PYTHON
python -m fsauc_dist fit train --engine local -o local.json >/dev/null
timeout 300 python "$here/slurm.py" train --interface lo --jobs 2 --cores 1 --memory 3GB &>fit.log
python -c "import json
assert len({json.load(open(f'{name}.json'))['checksum'] for name in ('local', 'model')}) == 1"
echo "ok: SLURM gives the local engine's model"
timeout 60 sh -c 'while [ -n "$(squeue --noheader)" ]; do sleep 1; done'
echo "ok: no job is left"
