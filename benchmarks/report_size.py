"""How soon a report of about 5,000 cells shows its findings, its map and a cell's evidence.

A finished run's cells are copied under other models' names until there are so many.
"""

import argparse
import shutil
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import duckdb
from playwright.sync_api import sync_playwright

import studyc

CELLS = 5000


def enlarge(database):
    with duckdb.connect(database) as connection:
        [(count, run)] = connection.sql(
            "SELECT count(*), (SELECT run_id FROM shown_run) FROM cells"
        ).fetchall()
        copies = f"range(1, {-(-CELLS // count)}) copies(copy)"
        query = "SELECT table_name FROM duckdb_tables() WHERE schema_name = 'history'"
        for (name,) in connection.sql(query).fetchall():
            changes = {"cell": f"cell + copy * {count} AS cell", "model": "model || copy AS model"}
            own = [changes[c] for c in connection.table(f"history.{name}").columns if c in changes]
            if own:
                rows = f"SELECT t.* REPLACE ({', '.join(own)}) FROM history.{name} t, {copies}"
                connection.execute(f"INSERT INTO history.{name} {rows} WHERE run_id = {run}")


def seconds_to_open(browser, page):
    with browser.new_context() as context:
        tab = context.new_page()
        start = perf_counter()
        tab.goto(page.as_uri(), wait_until="commit")
        tab.wait_for_function("document.querySelector('#explorer[data-cell]')")
        return perf_counter() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the folder of a run with a centroid probe")
    with TemporaryDirectory() as folder, sync_playwright() as playwright:
        enlarge(shutil.copy(parser.parse_args().run / "results.duckdb", folder))
        page, [(cells,)] = (
            studyc.report(folder),
            studyc.sql(folder, "SELECT count(*) FROM cells").rows,
        )
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        times = [seconds_to_open(browser, page) for _ in range(5)]
        size = f"{cells:,} cells, {page.stat().st_size / 1e6:.1f} MB"
        print(
            f"{size}: a median of {median(times):.1f} s, from {min(times):.1f} to {max(times):.1f}"
        )
