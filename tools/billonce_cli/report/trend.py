"""The chart of recent months."""

from xml.etree.ElementTree import fromstring, register_namespace, tostring

import pygal
from markupsafe import Markup
from pygal.style import Style

from billonce.model.money import format_money
from billonce.model.period import Period
from billonce.model.results.status import Books

_SVG = "http://www.w3.org/2000/svg"
_STYLE = Style(
    background="transparent",
    plot_background="transparent",
    foreground="#5b6472",
    foreground_strong="#5b6472",
    foreground_subtle="#d9dde3",
    guide_stroke_color="#e4e7ec",
    major_guide_stroke_color="#e4e7ec",
    colors=("#3572a8", "#e0a030", "#98a1ad"),
    opacity="1",
    opacity_hover="1",
    font_family="system-ui, sans-serif",
    label_font_size=12,
    major_label_font_size=12,
    legend_font_size=12,
)


def render_trend_chart(months: dict[str, Books], currency: str) -> Markup:
    """Return an SVG element. It contains only months and amounts, never user-supplied text."""
    chart = pygal.StackedBar(
        style=_STYLE,
        js=[],
        width=520,
        height=290,
        margin=6,
        max_scale=5,
        legend_at_bottom=True,
        legend_at_bottom_columns=3,
        truncate_label=-1,
        truncate_legend=-1,
        no_data_text="Nothing billed",
        value_formatter=lambda cents: format_money(round(cents), currency).removesuffix(".00"),
    )
    chart.x_labels = [f"{Period.parse(month).start:%b}" for month in months]
    chart.add("Collected", [each.collected_cents for each in months.values()])
    chart.add("Open", [each.open_cents for each in months.values()])
    chart.add("Written off", [each.written_off_cents for each in months.values()])
    svg = fromstring(chart.render())
    # pygal embeds its configuration in a script, which the page's CSP would block.
    for definitions in svg.iter(f"{{{_SVG}}}defs"):
        for script in definitions.findall(f"{{{_SVG}}}script"):
            definitions.remove(script)
    register_namespace("", _SVG)
    return Markup(tostring(svg, encoding="unicode"))
