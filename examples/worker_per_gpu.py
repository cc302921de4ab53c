"""Segment a mosaic on this machine, with one Dask worker for each GPU."""

import click
import distributed

import gpuhist


@click.command()
@click.argument("mosaic")
@click.argument("output")
@click.option("--gpus", default="0")
@click.option("--threads", default=8)
@click.option("--k", default=5)
def main(mosaic, output, gpus, threads, k):
    """GPUS lists device numbers, such as 0,1,2,3. Each worker's THREADS decode for its GPU."""
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    workers = {
        f"gpu-{gpu}": {
            "cls": distributed.Nanny,
            "options": {"nthreads": threads, "env": {"CUDA_VISIBLE_DEVICES": gpu}, **local},
        }
        for gpu in gpus.split(",")
    }
    with distributed.SpecCluster(workers, {"cls": distributed.Scheduler, "options": local}) as pool:
        result = gpuhist.segment_file(mosaic, output, k, smooth=3, device="cuda", scheduler=pool)
    print(result, "on", result.device)


if __name__ == "__main__":
    main()
