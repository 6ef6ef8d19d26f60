import pytest

from support.built_ins import only_built_ins

_built_ins = only_built_ins("_skills", "skill_installer", "skill_manager.py")


@pytest.fixture(autouse=True)
def user_folder(tmp_path, monkeypatch):
    """The user's own skills are no part of a test."""
    monkeypatch.setenv("HOME", str(folder := tmp_path / "user"))
    folder.mkdir()
    return folder
