"""The command `demo`."""

import typer

from bochner.cli.output import say

commands = typer.Typer()


@commands.command(short_help="Show the three verdicts on real measurements.")
def demo() -> None:
    """Show the three verdicts on real measurements, with no download."""
    from textwrap import fill

    import numpy as np
    from sklearn.datasets import load_breast_cancer

    from bochner.comparison.compare import compare

    data, rng = load_breast_cancer(), np.random.default_rng(0)
    names = [str(name) for name in data.feature_names[:10]]
    malignant, benign = (data.data[data.target == label, :10] for label in (0, 1))
    first, second = np.array_split(rng.permutation(benign), 2)
    noisy = second + benign.std(axis=0) * rng.normal(size=second.shape)
    cases = {
        "Two random halves of the benign tumours": (first, second),
        "The same halves, with noise as large as the signal added to the second": (first, noisy),
        "Benign tumours against malignant ones": (benign, malignant),
    }
    say("Ten measurements of cell nuclei, from the Wisconsin breast cancer data in scikit-learn.")
    for number, (title, pair) in enumerate(cases.items(), 1):
        a, b = (dict(zip(names, rows.T, strict=True)) for rows in pair)
        result = compare(a, b, rng=rng)
        say(f"\n{number}. {title}")
        say(f"   {result.verdict} (p = {result.pvalue:.3g}, signal p = {result.signal_pvalue:.3g})")
        for text in (result.explanation, *(f.description for f in result.findings[:1])):
            say(fill(text, 100, initial_indent="   ", subsequent_indent="   "))
    say("\nNow try your own files: bochner compare A.csv B.csv --html report.html")
