import pytest

import jaxbandit as jb

from ..problems import new_state


@pytest.fixture
def live(tmp_path):
    with jb.Experiment(tmp_path / "trial", new_state("streaming"), seed=0) as opened:
        yield opened
