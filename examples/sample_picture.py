"""Draw the README's picture: the sample, its class map, and its colours' clusters."""

import click
from matplotlib.figure import Figure

import gpuhist


@click.command()
@click.argument("output")
def main(output):
    image = gpuhist.sample_image()
    model = gpuhist.fit(image, k=5)
    labels = model.predict(image, smooth=3)

    figure = Figure(figsize=(12, 3.9), layout="constrained")
    photo, classes, clusters = figure.subplots(1, 3)
    photo.imshow(image)
    classes.imshow(model.colors[labels - 1], interpolation="nearest")
    model.plot(clusters)
    photo.set(title="The sample", xticks=[], yticks=[])
    classes.set(title="Its five classes", xticks=[], yticks=[])
    clusters.set(title="Its colours, clustered")
    figure.savefig(output, dpi=100)


if __name__ == "__main__":
    main()
