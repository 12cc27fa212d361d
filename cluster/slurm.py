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
    parser.add_argument("--minutes", type=int, default=240, help="each job's walltime")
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
        walltime=f"{flags.minutes // 60:02}:{flags.minutes % 60:02}:00",
        interface=flags.interface,
        security=True,  # Mutual TLS with keys made for this run: other users cannot connect.
        shared_temp_directory=".",
        scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        # Workers retire before the walltime, and not all at once, so that others take their data.
        worker_extra_args=[
            *("--dashboard-address", "127.0.0.1:0"),
            *(
                "--lifetime",
                f"{flags.minutes * 54}s",
                "--lifetime-stagger",
                f"{flags.minutes * 3}s",
            ),
        ],
    ) as cluster:
        if flags.dry_run:
            print(cluster.job_script())
            return
        # Unlike scale, adapt submits a new job when one has ended.
        cluster.adapt(minimum_jobs=flags.jobs, maximum_jobs=flags.jobs)
        with Client(cluster) as client:
            model = fsauc_dist.fit(flags.data, flags.label, engine=client, checkpoint="checkpoint")
    model.save("model.json")
    print(model.summary())


if __name__ == "__main__":
    main()
