"""`--limit`, and a task that the service knows by name."""

from collections import Counter

from scipy.stats import chisquare

from scorer.tables.sample import sampled_numbers
from scorer.tasks.files import load_task
from tests.support.jobs import SENTIMENT, numbers_in, run


def test_every_sample_is_equally_likely_and_a_seed_keeps_its_own():
    drawn = Counter(tuple(sampled_numbers(6, 3, seed)) for seed in range(4000))
    assert len(drawn) == 20 and chisquare(list(drawn.values())).pvalue > 0.01
    assert list(sampled_numbers(100, 4, 0)) == [36, 41, 98, 100]


def test_a_sample_keeps_its_rows_numbers_and_resumes(job, out, service, caplog):
    assert run(*job, "--limit=20").exit_code == 0
    numbers, whole = numbers_in(out), out.read_bytes()
    assert len(set(numbers)) == 20 and numbers == sorted(numbers) and numbers[-1] > 150
    assert sorted(int(i["input"]["review"].split()[1][:-1]) for i in service.scored) == numbers
    out.write_bytes(whole[:-9])
    run(*job, "--limit=20")
    assert f"Row {numbers[-1]} was cut short" in caplog.text
    assert out.read_bytes() == whole and len(service.scored) == 21
    for other in ([], ["--limit=21"], ["--limit=20", "--seed=1"]):
        assert "was written with --limit 20 --seed 0" in run(*job, *other).stderr
    run(*job, "--limit=20", "--seed=1", "--overwrite")
    assert numbers_in(out) != numbers


def test_a_limit_that_leaves_nothing_out_is_the_whole_job(job, service):
    assert run(*job).exit_code == run(*job, "--limit=300", "--seed=5").exit_code == 0
    assert len(service.scored) == 300
    assert "was written with no --limit" in run(*job, "--limit=299").stderr


def test_a_served_task_is_the_same_job_as_its_file(job, out, service):
    service.tasks = {"mood": load_task(str(SENTIMENT))}

    def named(name):
        return run(*(name if part == SENTIMENT else part for part in job), "--limit=5")

    assert "no such file, and the service has only these tasks: mood" in named("mod").stderr
    assert named("mood").exit_code == named(SENTIMENT).exit_code == 0
    assert len(service.scored) == len(numbers_in(out)) == 5
