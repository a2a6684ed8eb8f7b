import pytest
from tiny_models import save_tiny_model


@pytest.fixture(scope="session")
def llama_folder(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("llama"), context=128)
