"""Segment a mosaic on a dask-cuda cluster that already runs.

Such a cluster is `dask scheduler` on one machine and `dask cuda worker ADDRESS --nthreads 8` on
each with GPUs. Its default of one thread a worker would leave each GPU waiting for the decoder.
"""

import distributed
import typer

import gpuhist


def main(address: str, mosaic: str, output: str, k: int = 5):
    with distributed.Client(address):  # gpuhist uses the current client
        result = gpuhist.segment_file(mosaic, output, k, smooth=3, device="cuda")
    print(result, "on", result.device)


if __name__ == "__main__":
    typer.run(main)
