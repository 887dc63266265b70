import pytest

from monai_dilated.io.search import find_sources
from tests.helpers import refused


@pytest.fixture
def names(tmp_path):
    def find(files, given=(".",)):
        for file in files:
            (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / file).touch()
        return [source.mask_name for source in find_sources([tmp_path / path for path in given])]

    return find


def test_odd_names_are_plain_and_litter_is_ignored(names):
    files = [
        "X.NII.GZ",
        "._x.nii.gz",
        "1.2.840.nii.gz",
        "ct[1]/a,b.nii",
        "run#1/$x.nrrd",
        "notes.doc",
        "__MACOSX/y.nii",
    ]
    assert names(files) == ["1.2.840.nii.gz", "X.nii.gz", "ct[1]/a,b.nii.gz", "run#1/$x.nii.gz"]


@pytest.mark.parametrize("given", [["."], ["A", "B"], ["A/ct.nii.gz", "B/ct.nii.gz"], ["A", "B", "A/ct.nii.gz"]])
def test_the_same_name_in_two_folders_gives_two_masks(names, given):
    assert names(["A/ct.nii.gz", "B/ct.nii.gz"], given) == ["A/ct.nii.gz", "B/ct.nii.gz"]


def test_names_that_would_collide_are_told_apart(names):
    found = names(["s/x.nii", "s/x.nii.gz", "s/x.mha", "s/x_nii.nii", "y.nii", "Y.NII"])
    assert len({name.casefold() for name in found}) == 6 and "s/x_mha.nii.gz" in found


def test_channels_are_joined_and_numbered_cases_are_not(names, tmp_path):
    files = ["a_0000.nii", "a_0001.nii", "b_0000.nii", "c_0001.nii", "c_0002.nii", *(f"d_{i:04}.nii" for i in range(9))]
    assert names(files)[:5] == ["a.nii.gz", "b.nii.gz", "c_0001.nii.gz", "c_0002.nii.gz", "d_0000.nii.gz"]
    assert [file.name for file in find_sources([tmp_path])[0].files] == files[:2]


def test_a_loop_of_links_ends(names, tmp_path):
    (tmp_path / "loop").symlink_to(tmp_path)
    assert names(["a.nii"]) == ["a.nii.gz"]


def test_a_list_as_windows_saves_it(names, tmp_path):
    (tmp_path / "list.txt").write_text(f'# today\r\n"{tmp_path / "ä b.nii"}"\r\n\r\n sub \r\n', encoding="utf-8-sig")
    assert names(["ä b.nii", "sub/c.nii", "other.nii"], ["list.txt"]) == ["c.nii.gz", "ä b.nii.gz"]
    (tmp_path / "list.txt").write_text("sub\ngone.nii\n")
    with refused("list.txt: line 2 is 'gone.nii', which does not exist"):
        names([], ["list.txt"])


def test_an_empty_or_missing_folder_is_an_error(names):
    with refused("holds no scan"):
        names(["notes.doc"])
    with refused("gone: no such file or folder"):
        names([], ["gone"])
