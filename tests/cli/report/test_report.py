import json
import re
import shutil
import signal
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from jobs import Job, published_steps, wait_until
from launch import records, refused, run, snapshot, summary
from PIL import Image
from samples import QUICK, X, read_hdf5, write_csv
from sklearn.metrics import confusion_matrix

SMALL = "--model-option hidden=8 --valid-fraction 0.1"
NAMES = ['"><img src=x onerror=alert(1)>', "&amp; é", "<script>"]


def body_of(html):
    return ElementTree.fromstring(html[html.index("<body") : html.index("</html>")])


def report(*folders):
    run(["report", *folders, "--output", "page.html"])
    return body_of(Path("page.html").read_text())


def rows(page, section):
    return [["".join(cell.itertext()) for cell in row] for row in page.findall(f".//*[@id='{section}']//tr")]


def results(page):
    return {name: values for name, *values in rows(page, "results")}


def chart(page, title):
    return page.find(f".//svg[@aria-label='{title}']")


def marks(page, kind):
    return [path.findtext("title") for path in chart(page, "loss").findall("path") if kind in path.get("class")]


def read_back(picture, style):
    """A line's points, by the chart's own axes."""
    labels = [(each.get("text-anchor"), each) for each in picture.iter("text") if each.text != "update"]
    scales = [
        np.polyfit(
            *np.transpose(
                [
                    (float(each.get(name)) - shift, float(each.text.replace(",", "")))
                    for kind, each in labels
                    if kind == anchor
                ]
            ),
            1,
        )
        for anchor, name, shift in [("middle", "x", 0), ("end", "y", 4)]
    ]
    points = np.array(re.findall(r"[ML]([\d.]+) ([\d.]+)", picture.find(f"g[@class='{style}']/path").get("d")), float)
    return np.polyval(scales[0], points[:, 0]), np.polyval(scales[1], points[:, 1])


def test_the_page_shows_what_the_run_logged():
    run(f"{SMALL} --epochs 3 --schedule cosine --monitor accuracy --output out", 2)
    run(f"{SMALL} --epochs 6 --schedule cosine --monitor accuracy --output out", 3)
    before = snapshot("out")
    page, result = report("out"), summary("out")
    assert snapshot("out") == before

    shown = results(page)
    assert shown["status"] == ["finished"] and shown["job"] == ["3 ranks on 1 host, cpu"]
    assert shown["test: accuracy"] == [f"{result['test']['accuracy']:.4g}"]
    assert shown["best validation: loss"] == [f"{result['best']['loss']:.4g}"]
    assert marks(page, "resumed") == [f"resumed from update {result['resumed_from_step']}"]
    assert marks(page, "best") == [f"best at update {result['best']['step']}"]
    for title, score, split in [
        ("loss", "loss", "train"),
        ("accuracy", "accuracy", "valid"),
        ("learning rate", "lr", "train"),
        ("gradient norm, before clipping", "grad_norm", "train"),
    ]:
        steps, values = read_back(chart(page, title), split)
        logged = [line[score] for line in records("out", split)]
        np.testing.assert_allclose(steps, [line["step"] for line in records("out", split)], atol=0.1)
        np.testing.assert_allclose(values, logged, atol=2e-3 * max(logged))
    steps, speeds = read_back(chart(page, "samples a second"), "train")
    assert len(steps) == len(records("out", "train")) and all(speeds > 0)

    head, *ranks = rows(page, "time")
    assert [row[3:] for row in ranks] == [
        [f"{each[f'{name}_ms']:.2f}" for name in head[3:]] for each in result["timing_by_rank"]
    ]
    test = read_hdf5("out/predictions-test.h5")
    counts = [[int(cell or 0) for cell in row[1:-1]] for row in rows(page, "confusion")[1:]]
    assert counts == confusion_matrix(test["labels"], test["predictions"].argmax(1)).tolist()
    assert ["model-option.hidden", "8"] in [[each.text for each in pair] for pair in page.findall(".//dl/div")]


def test_the_test_score_stands_at_the_update_whose_weights_were_tested():
    run(f"{SMALL} --max-steps 20 --eval-every 5 --min-improvement 100 --output best")
    run("--model-option hidden=8 --max-steps 20 --output last")
    for folder, step in [("best", 5), ("last", 20)]:
        assert summary(folder)["tested_weights"] == f"{folder}.safetensors"
        assert f"test, update {step}:" in chart(report(folder), "loss").findtext("g[@class='test']/circle/title")


def test_a_live_run_one_that_was_killed_and_its_resume():
    flags = f"{SMALL} --log-every 7 --eval-every 100 --checkpoint-every 200 --output out"
    with Job(f"{flags} --max-steps 9999999", 2) as job:
        wait_until(lambda: published_steps("out"))
        live = report("out")
        job.signal(0, signal.SIGKILL)
        job.wait()
    assert results(live)["status"] == ["running"] and results(live)["updates"][0].endswith(" of 9,999,999")
    assert len(rows(live, "time")) == 3 and len(marks(live, "best")) == 1 and not rows(live, "confusion")

    for name in ("metrics.jsonl", "progress.jsonl"):
        with Path("out", name).open("a") as file:
            file.write('{"split": "tra')
    assert results(report("out"))["status"] == ["broken off"]
    end = published_steps("out")[-1] + 1
    run(f"{flags} --max-steps {end}")
    page = report("out")
    assert results(page)["resumed from update"] == [f"{end - 1:,}"]
    assert read_back(chart(page, "samples a second"), "train")[0].max() < 1.01 * end


def test_runs_side_by_side():
    run(f"{SMALL} --max-steps 20 --lr 0.01 --output a")
    run("--model-option hidden=8 --max-steps 40 --task regress --output b")
    page = report("a", "b")
    assert results(page)["updates"] == ["20", "40"]
    assert results(page)["test: r2"] == ["", f"{summary('b')['test']['r2']:.4g}"]
    assert [each.get("class") for each in chart(page, "learning rate").iter("g")] == ["train run0", "train run1"]
    differing = {name: values for name, *values in rows(page, "settings")}
    assert differing["lr"] == ["0.01", "0.001"] and "seed" not in differing
    assert len(page.findall(".//table[@class='confusion']")) == 1


def test_a_long_wild_log_keeps_its_spike_and_stays_small():
    Path("out").mkdir()
    losses = {5: None, 6: 1e308, 31_337: 1e6}
    lines = [
        {"split": "train", "step": step, "epoch": 1, "loss": losses.get(step, 1 / step), "flat": 0}
        for step in range(1, 50_000)
    ]
    Path("out/metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    page = report("out")
    assert "".join(page.find(".//figcaption").itertext()) == "loss logarithmic 2 values not finite"
    heights = re.findall(r"[ML]\S+ ([\d.]+)", chart(page, "loss").find("g/path").get("d"))
    assert min(map(float, heights)) == 10  # The top of the plot is a million.
    assert Path("page.html").stat().st_size < 50_000 and not re.search(r"\b(nan|inf)\b", Path("page.html").read_text())


def test_refusals_name_the_place_and_lose_nothing():
    run(f"{QUICK} --output runs/a")
    refused("report", "usage")
    refused("report absent", "'absent'", "No such file")
    refused("report runs", "'runs/'*")
    refused("report runs/a --output absent/page.html", "absent", "--output")
    before = snapshot("runs")
    refused("report runs/a --output runs/a/summary.json", "is no report")
    assert snapshot("runs") == before
    for ranks in (1, 2):
        assert run("report runs/a", ranks).count("Wrote runs/a/report.html") == 1
    for name, phrase in [
        ("metrics.jsonl", "line 1"),
        ("progress.jsonl", "line 1"),
        ("config.yaml", "settings"),
        ("summary.json", "summary"),
    ]:
        Path("runs/a", name).write_text("[1]\n")
        refused("report runs/a", name, phrase)


def test_in_a_browser_users_text_stays_text():
    browser = shutil.which("chromium") or pytest.skip("Chromium is not installed; run scripts/setup browser")
    folder = "<script>document.title='taken'<"
    write_csv("<b>.csv", [*"abcd", "label"], [[*row, NAMES[i % 3]] for i, row in enumerate(X)])
    run([*QUICK.split(), "--train", "<b>.csv", "--test", "<b>.csv", "--output", f"{folder}/script>"])
    run(["report", f"{folder}/script>", "--output", "page.html"])

    def open_page(*flags):
        offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        command = [browser, "--headless", "--no-sandbox", f"--user-data-dir={Path.cwd()}/profile", *offline, *flags]
        page = Path("page.html").resolve().as_uri()
        return subprocess.run([*command, page], capture_output=True, text=True, check=True, timeout=100).stdout

    parsed = open_page("--dump-dom")
    page = body_of(parsed)
    assert [row[0] for row in rows(page, "confusion")[1:]] == NAMES == rows(page, "confusion")[0][1:-1]
    assert page.findtext("h1") == f"{folder}/script>" and "<title>taken" not in parsed
    assert any(each.text.endswith("<b>.csv") for each in page.iter("dd"))
    assert not [
        each for each in page.iter() if each.tag in ("script", "img", "b") or {"src", "href"} & set(each.keys())
    ]
    assert not re.search(r"url\(|@import|<link", parsed)

    open_page("--screenshot=page.png", "--window-size=1280,1600")
    pixels = np.asarray(Image.open("page.png").convert("RGB"))
    for colour in [(0x1F, 0x5F, 0xA8), (0x18, 0x84, 0x5A)]:  # Of training and of the test.
        assert (pixels == colour).all(-1).sum() > 20
