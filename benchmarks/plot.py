"""Line charts as SVG, with nothing beyond Python's own library, which is all that a cluster's nodes may have."""

import math
from html import escape

Lines = dict[str, list[tuple[float, float]]]
COLOURS = ["#1f5fa8", "#c2571a", "#777777"]
WIDTH, HEIGHT, LEFT, TOP, RIGHT, BOTTOM = 420, 290, 62, 36, 400, 240


def label(x: float, y: float, text: str, anchor: str = "middle", colour: str = "#222222") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" fill="{colour}">{escape(text)}</text>'


def chart(title: str, lines: Lines) -> str:
    """The ranks are on a logarithmic axis, and the values start at zero."""
    ranks = sorted({count for line in lines.values() for count, _ in line})
    highest = max(value for line in lines.values() for _, value in line)
    power = 10 ** math.floor(math.log10(highest / 5))
    step = next(power * factor for factor in (1, 2, 5, 10) if 5 * power * factor >= highest)
    ticks = math.ceil(highest / step)

    def x_of(count: float) -> float:
        return LEFT + 12 + (RIGHT - LEFT - 24) * math.log(count / ranks[0]) / (math.log(ranks[-1] / ranks[0]) or 1)

    def y_of(value: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * value / (ticks * step)

    parts = [label(LEFT, 20, title, "start"), label((LEFT + RIGHT) / 2, BOTTOM + 38, "ranks")]
    for value in (tick * step for tick in range(ticks + 1)):
        parts += [
            f'<path d="M{LEFT} {y_of(value):.1f}H{RIGHT}" stroke="#dddddd"/>',
            label(LEFT - 6, y_of(value) + 4, f"{value:,g}", "end"),
        ]
    parts += [label(x_of(count), BOTTOM + 18, f"{count:,g}") for count in ranks]
    for index, (name, line) in enumerate(lines.items()):
        colour = COLOURS[index % len(COLOURS)]
        points = [(x_of(count), y_of(value)) for count, value in line]
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts += [f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3" fill="{colour}"/>' for x, y in points]
        parts.append(label(LEFT + 10, BOTTOM - 10 - 16 * index, name, "start", colour))
    return "\n".join(parts)


def side_by_side(charts: dict[str, Lines]) -> str:
    groups = (
        f'<g transform="translate({WIDTH * index})">\n{chart(*each)}\n</g>' for index, each in enumerate(charts.items())
    )
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH * len(charts)}" height="{HEIGHT}"'
    head += ' font-family="sans-serif" font-size="12">'
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *groups, "</svg>\n"])
