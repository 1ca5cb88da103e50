"""Any settings file gives what it says, or a message that names the key."""

import tomllib
from dataclasses import fields

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxlr import InputError
from jaxlr.cli.config import build, experiment_settings, groups_of, keys_of, train_settings
from jaxlr.cli.parser import build_parser
from jaxlr.jobs.settings import Experiment, TrainSettings, flat
from tests.cli.test_support import CONFIGS

SEEDED = settings(max_examples=200, deadline=None, derandomize=True, database=None)
PARSER = build_parser()
WORDS = ["kfold", "adam", "balanced", "float32", "batch", "roc_auc", ",", ".", "1", "true"]
SCALARS = st.one_of(
    st.booleans(), st.integers(-2, 9), st.integers(), st.floats(), st.sampled_from(WORDS), st.text()
)
VALUES = SCALARS | st.recursive(
    SCALARS | st.dates(), lambda inner: st.lists(inner, max_size=3), max_leaves=3
)


def parsed(*words):
    return PARSER.parse_args([str(word) for word in words])


def means(written, read):
    """A value may be wrapped in a list, and a number or a truth value may stand for its text."""
    if isinstance(read, tuple):
        items = written if isinstance(written, list) else [written]
        return len(items) == len(read) and all(map(means, items, read))
    if isinstance(read, float):
        return type(written) in (int, float) and str(float(written)) == str(read)
    return str(written) == read if isinstance(read, str) else repr(written) == repr(read)


@pytest.mark.parametrize("kind", [TrainSettings, Experiment])
@SEEDED
@given(st.data())
def test_any_value_is_taken_as_written_or_refused_by_name(kind, data):
    key, value = data.draw(st.sampled_from(keys_of(kind))), data.draw(VALUES)
    try:
        built = flat(build(kind, {key: value}))
    except InputError as error:
        assert key.split("_")[0] in str(error)
    else:
        assert means(value, built[key])
        assert built | {key: None} == flat(kind()) | {key: None}


@SEEDED
@given(
    st.sampled_from(sorted(CONFIGS.glob("*.toml"))),
    st.floats(0, 1),
    st.integers(0, 12),
    st.binary(max_size=2) | st.sampled_from([b"[", b"]", b"=", b"\n", b'"', b"[a]\n", b".x"]),
)
def test_a_damaged_file_is_read_as_it_stands_or_refused(tmp_path_factory, config, place, lost, put):
    whole, path = config.read_bytes(), tmp_path_factory.getbasetemp() / "damaged.toml"
    start = int(place * len(whole))
    path.write_bytes(whole[:start] + put + whole[start + lost :])
    try:
        if b"[[experiment]]" in whole:
            table, experiments = experiment_settings(parsed("experiment", path))
        else:
            table, experiments = train_settings(parsed("train", "t.csv", "--config", path)), []
    except InputError:
        return
    top = tomllib.loads(path.read_text("utf-8-sig"))
    pairs = [*zip(top.pop("experiment", []), experiments, strict=True), (top, table)]
    assert all(means(file[key], flat(built)[key]) for file, built in pairs for key in file)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_file_is_read_as_windows_saves_it(tmp_path, encoding, line_end):
    (path := tmp_path / "c.toml").write_text(
        'target = "流失"\nfolds = 3\n', encoding, None, line_end
    )
    read = train_settings(parsed("train", "t.csv", "--config", path))
    assert (read.label.target, read.validation.folds) == ("流失", 3)


def test_a_threshold_flag_replaces_the_files_rule():
    words = "train", "t.csv", "--config", CONFIGS / "churn.toml", "--min-recall", 0.8
    rule = train_settings(parsed(*words)).threshold
    assert (rule.costs, rule.min_recall) == ((), 0.8)


def test_a_mistake_in_an_experiment_says_which(tmp_path):
    (path := tmp_path / "c.toml").write_text("[[experiment]]\n[[experiment]]\nepoch = 3")
    with pytest.raises(InputError, match=r"Experiment 2: .*Did you mean 'epochs'"):
        experiment_settings(parsed("experiment", path))


@pytest.mark.parametrize("kind", [TrainSettings, Experiment])
def test_no_two_settings_share_a_key(kind):
    assert len(flat(kind())) == sum(len(fields(group)) for group in groups_of(kind))
