from experiments.planted_bugs import ROOT, read_bugs


def test_every_planted_bug_still_has_its_place_and_its_test():
    for bug in read_bugs():
        assert (ROOT / "jaxbandit" / bug.file).read_text().count(bug.right) == 1, bug.name
        path, _, name = bug.test.partition("[")[0].partition("::")
        assert f"def {name}" in (ROOT / "tests" / path).read_text(), bug.name
