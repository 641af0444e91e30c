"""From a folder or a table of images to a classifier."""

import json

import pandas as pd
import pytest
from PIL import Image

from scorer import Client, image_url
from tests.support.images import picture, saved_as
from tests.support.jobs import cells_of, lines_of, run

pytestmark = pytest.mark.sweep

COLOURS = ("red", "green", 'b"{l}ue')


def tinted(colour, seed):
    tint = Image.new("RGB", (96, 64), colour if colour.isalpha() else "blue")
    return Image.blend(picture(seed), tint, 0.7)


@pytest.fixture
def photos(tmp_path):
    for label, colour in enumerate(COLOURS):
        (folder := tmp_path / "photos" / colour).mkdir(parents=True)
        for number in range(8):
            tinted(colour, 10 * label + number).save(folder / f"{number}.PNG")
        (folder / "._0.PNG").write_text("What macOS leaves beside a file")
        (folder / "notes.txt").touch()
    folder.rename(tmp_path / "elsewhere")
    folder.symlink_to(tmp_path / "elsewhere")
    (folder / "up").symlink_to(tmp_path / "photos")
    return tmp_path / "photos"


def test_a_folder_becomes_a_classifier(qwen3_vl, photos, tmp_path):
    first, fitted, report = (tmp_path / name for name in ("a.toml", "b.toml", "report.html"))
    url = f"--url={qwen3_vl.url}"
    assert "3 labels from 24 rows" in run("init", photos, "-o", first).output
    before = json.loads(
        run("eval", photos, "--task", first, url, "--json", "--report", report).stdout
    )
    assert report.read_text().count("data:image/jpeg") == round(24 * (1 - before["accuracy"])) > 0
    done = run("calibrate", photos, "--task", first, "-o", fitted, url)
    assert done.exit_code == 0, done.output
    with Client(qwen3_vl.url) as client:
        for colour in COLOURS:
            new = {"image": image_url(tinted(colour, 99))}
            assert client.score(task=fitted, input=new).choice == colour


def test_two_tasks_are_compared_on_a_folder(qwen3_vl, photos, tmp_path):
    task = tmp_path / "a.toml"
    run("init", photos, "-o", task)
    done = run("compare", photos, "--task", task, "--task", task, f"--url={qwen3_vl.url}")
    assert done.exit_code == 0, done.output


def test_paths_and_parquet_give_the_same_scores(qwen3_vl, photos, tmp_path):
    task, names = tmp_path / "task.toml", ["red/0.PNG", "green/1.PNG"]
    sheet = tmp_path / "sheet.csv"
    sheet.write_text(
        "Photo,label\nphotos/red/0.PNG,red\nphotos\\green\\1.PNG,green\nno.png,red\n,red\n"
    )
    stored = [{"bytes": saved_as(Image.open(photos / name)), "path": "x.png"} for name in names]
    pd.DataFrame({"photo": stored}).to_parquet(table := tmp_path / "rows.parquet")
    run("init", sheet, "--image=photo", "-o", task)
    options = ["--task", task, "--url", qwen3_vl.url, "-o"]
    assert run("batch", sheet, *options, tmp_path / "a.jsonl").exit_code == 1
    assert run("batch", table, *options, tmp_path / "b.csv").exit_code == 0
    *scored, missing, empty = lines_of(tmp_path / "a.jsonl")
    written = pd.read_csv(tmp_path / "b.csv")
    expected = [line["probabilities"]["red"] for line in scored]
    assert list(written["p(red)"]) == pytest.approx(expected, abs=1e-4) != expected[::-1]
    assert "no such file" in missing["error"]["message"] and "photo" in empty["error"]["message"]
    assert cells_of(tmp_path / "b.csv")[0]["photo"] == '{"bytes":null,"path":"x.png"}'


def test_a_job_resumes_only_on_the_images_that_it_scored(qwen3_vl, photos, tmp_path):
    task, out, sheet = (tmp_path / name for name in ("task.toml", "out.jsonl", "photos/rows.csv"))
    sheet.write_text("image\nlate.png\nred/0.PNG\ngreen/0.PNG\n")
    run("init", photos, "-o", task)
    job = ["batch", sheet, "--task", task, "--url", qwen3_vl.url, "-o", out, "--retry-errors"]
    assert "1 of 3 rows failed" in run(*job).stderr
    tinted("red", 50).save(photos / "late.png")
    assert run(*job).exit_code == 0
    whole = out.read_bytes()
    for row, name in enumerate(("late.png", "red/0.PNG", "green/0.PNG"), 1):
        original = (photos / name).read_bytes()
        tinted("blue", row).save(photos / name)
        assert f"another image in row {row}" in run(*job).stderr
        (photos / name).write_bytes(original)
    assert run(*job).exit_code == 0 and out.read_bytes() == whole


def test_a_folder_of_splits_is_not_taken_for_labels(photos, tmp_path):
    (top := tmp_path / "set").mkdir()
    (top / "train").symlink_to(photos)
    assert "splits, not labels" in run("init", top, "-o", tmp_path / "a.toml").output
