"""Segment a mosaic on this machine, with one Dask worker for each GPU."""

import distributed
import typer

import gpuhist


def main(mosaic: str, output: str, gpus: str = "0", threads: int = 8, k: int = 5):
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
    typer.run(main)
