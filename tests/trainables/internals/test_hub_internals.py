from huggingface_hub import constants

from thawtune.trainables.internals.hub_internals import is_known_to_be_missing


def test_the_cache_remembers_a_file_that_a_repository_lacks(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    commit = "a" * 40
    marks = tmp_path / "models--owner--name" / ".no_exist" / commit
    marks.mkdir(parents=True)
    (marks / "missing.json").touch()
    assert is_known_to_be_missing("owner/name", "missing.json", commit)
    assert not is_known_to_be_missing("owner/name", "never_asked_for.json", commit)
