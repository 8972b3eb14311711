import json
from dataclasses import dataclass

import pytest

from metricfit._cli import main
from metricfit._cli.demo import write_payments


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        """The one object on standard output, read as strictly as other languages would."""
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


@pytest.fixture
def cli(capfd, monkeypatch, tmp_path):
    """Run a command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capfd.readouterr()
        status = main([str(argument) for argument in arguments])
        return Outcome(status, *capfd.readouterr())

    return run


@pytest.fixture(scope="session")
def payments(tmp_path_factory):
    path = tmp_path_factory.mktemp("cli") / "payments.csv"
    write_payments(path, 3000, seed=0)
    return path


@pytest.fixture(scope="session")
def fresh(payments):
    """Payments that the model has not trained on."""
    write_payments(path := payments.with_name("fresh.csv"), 3000, seed=1)
    return path


@pytest.fixture(scope="session")
def model(payments):
    path = payments.with_name("fraud.mfit")
    options = ["--target", "fraud", "--id", "payment", "--model", "linear", "--threshold", "top=5%"]
    assert main(["fit", str(payments), *options, "-o", str(path)]) == 0
    return path
