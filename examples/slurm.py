"""Segment a mosaic on SLURM, through dask-jobqueue. Both paths must be on shared storage."""

import click
from dask_jobqueue import SLURMCluster

import gpuhist


@click.command()
@click.argument("mosaic")
@click.argument("output")
@click.option("--interface", default="ib0")
@click.option("--jobs", default=4)
@click.option("--cores", default=16)
def main(mosaic, output, interface, jobs, cores):
    """Dask has no authentication, so INTERFACE should be the cluster's private network."""
    job = {"cores": cores, "processes": 1, "memory": f"{cores + 1}GB", "walltime": "01:00:00"}
    scheduler = {"dashboard_address": "127.0.0.1:0"}
    with SLURMCluster(
        n_workers=jobs, interface=interface, scheduler_options=scheduler, **job
    ) as pool:
        # With a Zarr output, running this again goes on from where the walltime stopped it.
        options = {"memory": job["memory"], "resume": output.endswith(".zarr")}
        result = gpuhist.segment_file(mosaic, output, k=5, smooth=3, scheduler=pool, **options)
    print(result, "on", result.device)


if __name__ == "__main__":
    main()
