import pytest

from tests.helpers import ROOT, python, shared_data


@pytest.mark.slow
@pytest.mark.parametrize("network", ["dilated", "stc"])
def test_the_docs_example_learns_the_hippocampus(network):
    script = ROOT / "docs/examples/train_hippocampus.py"
    printed = python(script, shared_data("hippocampus"), "--network", network, "--steps", 400).stdout
    assert float(printed.split()[-1]) > 0.75
