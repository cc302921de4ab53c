"""Figures and the HTML report, from plain values. Importing this needs the `report` extra."""

from gpuhist.errors import require_extra

require_extra("report", "a report or a plot", "matplotlib", "jinja2")
