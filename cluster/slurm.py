"""Train on SLURM, through dask-jobqueue. Run it from a folder that the nodes share."""

import argparse

from dask_jobqueue import SLURMCluster
from distributed import Client

import fsauc_dist


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--label")
    parser.add_argument("--queue")
    parser.add_argument("--jobs", type=int, default=4)
    parser.add_argument("--cores", type=int, default=8, help="for each job")
    parser.add_argument("--memory", default="16GB", help="for each job")
    parser.add_argument(
        "--interface", required=True, help="the nodes' private network, such as ib0"
    )
    parser.add_argument("--dry-run", action="store_true", help="print the job script and stop")
    flags = parser.parse_args()

    with SLURMCluster(
        queue=flags.queue,
        cores=flags.cores,
        processes=flags.cores,
        memory=flags.memory,
        walltime="04:00:00",
        interface=flags.interface,
        security=True,  # Mutual TLS with keys made for this run: other users cannot connect.
        shared_temp_directory=".",
        scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        worker_extra_args=["--dashboard-address", "127.0.0.1:0"],
    ) as cluster:
        if flags.dry_run:
            print(cluster.job_script())
            return
        cluster.scale(jobs=flags.jobs)
        with Client(cluster) as client:
            model = fsauc_dist.fit(flags.data, flags.label, engine=client, checkpoint="checkpoint")
    model.save("model.json")
    print(model.summary())


if __name__ == "__main__":
    main()
