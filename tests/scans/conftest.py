import pytest
from click.testing import CliRunner

from connectome_runtime import Pipeline
from connectome_runtime.cli.run import main
from connectome_runtime.simulation.demo import demo_scan, write_series
from tests.scans.files import Files


@pytest.fixture(scope="package")
def pipeline():
    return Pipeline(device="cpu")


@pytest.fixture(scope="package")
def head_path(tmp_path_factory):
    return write_series(demo_scan(), tmp_path_factory.mktemp("head"))


@pytest.fixture(scope="package")
def head(head_path):
    """A simulated series, stored with its axes towards right, anterior and superior."""
    return Files.load(head_path)


@pytest.fixture(scope="package")
def clean(pipeline, head_path):
    """The result for `head`, which is also on disk in `out` beside it."""
    return pipeline.run(head_path, head_path.parent / "out")


@pytest.fixture
def command():
    def run(*arguments):
        return CliRunner().invoke(
            main, [*map(str, arguments), "--device=cpu"], catch_exceptions=False
        )

    return run
