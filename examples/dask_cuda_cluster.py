"""Segment a mosaic on a dask-cuda cluster that already runs.

Such a cluster is `dask scheduler` on one machine and `dask cuda worker ADDRESS --nthreads 8` on
each with GPUs. Its default of one thread a worker would leave each GPU waiting for the decoder.
"""

import click
import distributed

import gpuhist


@click.command()
@click.argument("address")
@click.argument("mosaic")
@click.argument("output")
@click.option("--k", default=5)
def main(address, mosaic, output, k):
    with distributed.Client(address):  # gpuhist uses the current client
        result = gpuhist.segment_file(mosaic, output, k, smooth=3, device="cuda")
    print(result, "on", result.device)


if __name__ == "__main__":
    main()
