import pytest
import torch

torch.set_num_threads(1)  # the tests run side by side


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
