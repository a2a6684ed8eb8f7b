"""Options as Python and a shell hand them over."""

import numpy as np
import pandas as pd
import pytest

from icgeom.config.loading import load_config, parse_override
from icgeom.errors import InputError
from icgeom.studies import with_built_ins

WALKS = np.array([[0, 1, 2, 3], [3, 2, 1, 0]])


def options_of(**options):
    return load_config({"tasks": {"it": options}}, {}, with_built_ins(()).schema).tasks["it"]


@pytest.mark.parametrize("walks", [WALKS, list(WALKS), pd.DataFrame(WALKS)], ids=["array", "rows", "frame"])
def test_arrays_are_taken_as_lists_are(walks):
    given = options_of(sequences=walks, words=np.array(list("abcd")), layers=np.arange(2))
    assert given == options_of(sequences=WALKS.tolist(), words=list("abcd"), layers=[0, 1])


@pytest.mark.parametrize("key", ["separator", "between", "tasks.it.template"])
def test_a_backslash_that_lost_its_quotes_is_refused(key):
    with pytest.raises(InputError, match="has a backslash outside quotes"):
        parse_override(rf"{key}=\n")
    assert parse_override(rf'{key}="\n"') == (key, "\n")
    assert parse_override(rf"{key}='\n'") == (key, "\\n")
    assert parse_override(r"graph=data\net.csv") == ("graph", r"data\net.csv")


@pytest.mark.parametrize("key", ["graph", "words", "emissions"])
def test_a_name_that_is_not_utf_8_is_refused_before_anything_is_recorded(key):
    with pytest.raises(InputError, match=rf"`{key}` is caf\\xe9.csv, which is not UTF-8"):
        options_of(**{key: b"caf\xe9.csv".decode(errors="surrogateescape")})
