"""Self-contained HTML pages. Jinja escapes every value, and pictures are embedded as PNG."""

import base64
import html
import io
import os

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from bochner import __version__
from bochner._files import replacing
from bochner.report.comparison import PLOTS, breakdown, overlap
from bochner.report.segments import levels_by_columns
from bochner.report.series import behind, plot_history, plot_latest
from bochner.results.comparison import Comparison
from bochner.results.comparisons import Comparisons
from bochner.results.groups import GroupComparisons
from bochner.results.outcomes import Outcomes
from bochner.results.periods import PeriodComparison, PeriodComparisons
from bochner.results.screen import Screen
from bochner.results.sizes import WITHIN

_PICTURED = 30
_LISTED = 500  # hits of a screen
_TEMPLATES = Environment(
    loader=PackageLoader("bochner.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(version=__version__, within=WITHIN)


def comparison_page(result: Comparison) -> str:
    plot_data = result._plot_data
    figures = {kind: plot(plot_data) for kind, plot in PLOTS.items()}
    figures["breakdown"] = breakdown(result) if result._shows_breakdown else None
    figures["overlap"] = overlap(result)
    figures["segments"] = levels_by_columns(result)
    figures["period"] = behind(result) if isinstance(result, PeriodComparison) else None
    examples = []
    for j, (side, rows) in enumerate(result.examples.items()):
        table = plot_data.tables[j].take(plot_data.overrepresented[j]) if plot_data.tables else None
        columns = {name: table[name].tolist() for name in table.names[:8]} if table else {}
        for i, each in enumerate(rows):
            cells = each["cells"] | {name: column[i] for name, column in columns.items()}
            shown = {k: f"{v:.5g}" if isinstance(v, float) else v for k, v in cells.items()}
            examples.append((side, each["row"], shown))
    return _TEMPLATES.get_template("comparison.html").render(
        result=result,
        pictures={kind: _embedded(fig) for kind, fig in figures.items() if fig is not None},
        examples=examples,
    )


def series_page(series: Comparisons) -> str:
    if isinstance(series, PeriodComparisons):
        return _periods_page(series)
    template = _TEMPLATES.get_template("series.html")
    standings = isinstance(series, GroupComparisons) and series.standings
    return template.render(
        series=series,
        described=() if standings else series.comparisons,
        picture=_embedded(series.plot()),
    )


def screen_page(screen: Screen) -> str:
    template = _TEMPLATES.get_template("screen.html")
    return template.render(screen=screen, picture=_embedded(screen.plot()), most=_LISTED)


def _periods_page(series: PeriodComparisons) -> str:
    """Alarms get pictures up to a limit. Those that begin an episode come first."""
    starts = {each.start for each in series.episodes}
    alarms = [each for each in series.comparisons if each.findings]
    chosen = sorted(alarms, key=lambda each: each.names[1] not in starts)[:_PICTURED]
    pictures = {each: _embedded(fig) for each in chosen if (fig := behind(each))}
    template = _TEMPLATES.get_template("periods.html")
    return template.render(series=series, picture=_embedded(series.plot()), pictures=pictures)


def outcomes_page(run: Outcomes) -> str:
    """A monitored table shows its history, and the number behind its latest alarm."""
    pictures: dict[str, dict[str, str]] = {}
    for table in run.tables:
        own = pictures[table.name] = {}
        for each in [outcome for outcome in table.outcomes if outcome._trace][-1:]:
            own["The first finding's number in every period"] = _embedded(plot_latest(each))
        if any(each.verdict for each in table._history):
            own["Each period's score over its limit"] = _embedded(plot_history(table._history))
    return _TEMPLATES.get_template("outcomes.html").render(run=run, pictures=pictures)


def written(page: str, path: str | os.PathLike[str] | None) -> str:
    if path is not None:
        with replacing(path) as stream:
            stream.write(page.encode(errors="replace"))
    return page


def notebook_frame(page: str) -> str:
    """Wrap a page so that its styles do not leak into a notebook."""
    style = "width: 100%; height: 640px; border: 0"
    return f'<iframe sandbox srcdoc="{html.escape(page)}" style="{style}"></iframe>'


def _embedded(fig: Figure) -> str:
    png = io.BytesIO()
    fig.savefig(png, format="png", dpi=130, metadata={"Software": None})
    return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
