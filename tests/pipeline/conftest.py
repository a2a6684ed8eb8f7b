import pytest

_tokenizers = {}


@pytest.fixture(autouse=True)
def load_each_tokenizer_once(monkeypatch):
    """Loading one takes a third of a tiny run's time. The tests of the model layer load it for real."""
    from icgeom.model import _info

    load = _info._tokenizer

    def remembered(source):
        name = source["pretrained_model_name_or_path"]
        if name not in _tokenizers:
            _tokenizers[name] = load(source)
        return _tokenizers[name]

    monkeypatch.setattr(_info, "_tokenizer", remembered)
