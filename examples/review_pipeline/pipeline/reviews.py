"""The input: a CSV with the columns app, date, rating and text."""

import csv
from collections import defaultdict
from datetime import date
from pathlib import Path

Reviews = dict[tuple[str, str], list[dict]]  # by app and month
COLUMNS = ("app", "date", "rating", "text")


class BadReviews(ValueError):
    pass


def read_reviews(path: Path) -> Reviews:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines(keepends=True)
    except (OSError, UnicodeDecodeError) as error:
        raise BadReviews(f"{path}: {error}. Give a CSV file saved as UTF-8.") from None
    rows = csv.DictReader(lines, delimiter=max(",;\t", key="".join(lines[:1]).count))
    rows.fieldnames = [name.strip().lower() for name in rows.fieldnames or ()]
    if lacking := [name for name in COLUMNS if name not in rows.fieldnames]:
        raise BadReviews(
            f"{path}:1: the first line must name the columns. Add {', '.join(lacking)}."
        )
    months: Reviews = defaultdict(list)
    for row in rows:
        app, day, rating, text = ((row[name] or "").strip() for name in COLUMNS)
        if not text:
            continue
        try:
            month, stars = f"{date.fromisoformat(day[:10]):%Y-%m}", int(float(rating))
        except ValueError as error:
            remedy = "Write dates as 2026-11-30, and ratings as numbers."
            raise BadReviews(f"{path}:{rows.line_num}: {error}. {remedy}") from None
        months[app, month].append({"rating": stars, "text": " ".join(text.split())})
    return dict(sorted(months.items()))
