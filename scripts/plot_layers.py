#!/usr/bin/env python3
"""Plots `tune show --json`, read from stdin, as SVG bars: width is a layer's time, and height its throughput."""

import json
import math
import re
import sys
from html import escape
from itertools import cycle

WIDTH, HEIGHT = 880, 290
LEFT, RIGHT, TOP, BOTTOM = 48, 12, 56, 32
COLOURS = ("#8c959f", "#3b82c4", "#d9a520", "#d9622b", "#2da44e", "#8250df", "#1b7c83", "#bf3989")


def get_algorithm_family(algorithm: str) -> str:
    return " ".join(word for word in algorithm.split() if not re.fullmatch(r"[\dx]+", word))


def format_label(x: float, y: float, content: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(content)}</text>'


def main() -> None:
    report = json.load(sys.stdin)
    layers = report["layers"]
    total_seconds = sum(layer["seconds"] for layer in layers)
    y_max = math.ceil(max(layer["share_of_peak"] or 0 for layer in layers))
    baseline = HEIGHT - BOTTOM
    pixels_per_peak = (baseline - TOP) / y_max

    families = sorted({get_algorithm_family(layer["algorithm"]) for layer in layers if layer["share_of_peak"]})
    colours = dict(zip(families, cycle(COLOURS)))

    title = f"{report['model']}, {report['threads']} thread: speed against direct convolution's peak"
    parts = [format_label(LEFT, 18, title)]
    x = LEFT
    for name, colour in colours.items():
        parts += [f'<rect x="{x}" y="29" width="11" height="11" fill="{colour}"/>', format_label(x + 16, 39, name)]
        x += 32 + 7 * len(name)
    left = float(LEFT)
    for layer in layers:
        width = layer["seconds"] / total_seconds * (WIDTH - LEFT - RIGHT)
        if height := (layer["share_of_peak"] or 0) * pixels_per_peak:
            box = f'x="{left:.1f}" y="{baseline - height:.1f}" width="{max(width - 1, 0.5):.1f}" height="{height:.1f}"'
            colour = colours[get_algorithm_family(layer["algorithm"])]
            parts.append(f'<rect {box} fill="{colour}"><title>{escape(layer["name"])}</title></rect>')
        left += width
    for tick in range(y_max + 1):
        y = baseline - tick * pixels_per_peak
        line = f'<path d="M{LEFT} {y:.0f}H{WIDTH - RIGHT}" stroke="#24292f" opacity="{0.9 if tick < 2 else 0.15}"/>'
        parts += [line, format_label(LEFT - 6, y + 4, "peak" if tick == 1 else f"{tick}x", "end")]
    parts.append(format_label(LEFT, baseline + 20, "layers in order, each as wide as its time"))
    parts.append(format_label(WIDTH - RIGHT, baseline + 20, f"{total_seconds * 1e3:,.1f} ms", "end"))

    style = 'font-family="sans-serif" font-size="13" fill="#24292f"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" {style}>')
    print(f'<rect width="{WIDTH}" height="{HEIGHT}" fill="#fff"/>', *parts, "</svg>", sep="\n")


if __name__ == "__main__":
    main()
