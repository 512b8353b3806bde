import numpy as np
import pytest

from jaxlrl import analysis


@pytest.mark.parametrize(
    ("mean", "half", "text"),
    [
        (5.12345, 0.0456, "5.123 +- 0.046"),
        (-123456.7, 12, "-123456.700 +- 12.000"),
        (0.0001, 0.5, "0.000 +- 0.500"),
        (0, 0, "0.000 +- 0.000"),
        (5, 1e-15, "5.000 +- 0.000"),
        (5, np.nan, "5.000"),
        (-np.inf, np.nan, "-inf"),
        (np.nan, np.nan, "nan"),
        (1.2344e-6, 5.6e-8, "1.234e-06 +- 0.056e-06"),
        (-1.2344e12, 5.6e10, "-1.234e+12 +- 0.056e+12"),
        (9.9999e-7, np.nan, "1.000e-06"),
        (0.123456, 0.00012, "0.12346 +- 0.00012"),
        (1.2345678e12, 3e6, "1.234568e+12 +- 3.0e+06"),
    ],
)
def test_a_table_shows_significant_digits_at_any_scale(mean, half, text):
    table = analysis.Table({"regret": [mean, 1.0], "regret_ci": [half, 0.5]}, index=["a", "<b>"])
    assert [line.split(maxsplit=1)[1] for line in repr(table).splitlines()[1:]] == [text, "1.000 +- 0.500"]
    assert f"<td>{text}</td>" in table._repr_html_()
    assert "<b>" not in table._repr_html_()


def test_a_column_without_an_interval():
    table = analysis.Table({"size": [2.5e-9, 0.25], "count": [1, 2], "name": ["x", "y"]})
    assert repr(table).split()[3:] == ["0", "2.500e-09", "1", "x", "1", "0.250", "2", "y"]
