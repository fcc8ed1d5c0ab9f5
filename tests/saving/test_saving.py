"""A saved file holds no rows that it should not, and damage to it never gets past."""

import io
import tracemalloc
import zipfile

import numpy as np
import pytest
from released import FIXTURES, FOLDER

import hbstan as hb
from hbstan.saving import codec

pytestmark = pytest.mark.filterwarnings("ignore::hbstan.ConvergenceWarning")
SAVED = FOLDER / "rates_empirical_bayes.hbstan"


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.mark.parametrize("include_data", [False, True])
def test_the_rows_of_start_from_are_not_saved(include_data, tmp_path):
    rng = np.random.default_rng(0)
    private, public = rng.normal(size=(2, 200, 2))
    options = {"hidden": 2, "scale": 1, "method": "last_layer", "random_state": 1}
    first = hb.NeuralClassifier(**options).fit(private, private[:, 0] > 0)
    model = hb.NeuralClassifier(start_from=first, **options).fit(public, public[:, 0] > 0)
    model.save(tmp_path / "model", include_data=include_data)
    content = b"".join(members(tmp_path / "model").values())
    assert private[7, 1].tobytes() not in content and (public[7, 1].tobytes() in content) == include_data
    assert first.training_data_ is not None and model.training_data_ is not None


def test_saving_a_released_file_again_removes_those_rows(tmp_path):
    released = hb.load(FOLDER / "neural_start_from.hbstan")
    released.save(tmp_path / "again")
    assert released.start_from.training_data_ and hb.load(tmp_path / "again").start_from.training_data_ is None


def test_no_flipped_bit_changes_the_answers(tmp_path):
    name = "softmax_laplace"
    whole, predict = (FOLDER / f"{name}.hbstan").read_bytes(), FIXTURES[name].predict
    expected, refused = predict(hb.load(FOLDER / f"{name}.hbstan")), 0
    headers = [
        start + offset
        for start in range(len(whole))
        if whole.startswith(b"\x93NUMPY", start)
        for offset in range(8, 72, 3)
    ]
    rng = np.random.default_rng(0)
    for place in [*headers, *rng.integers(len(whole) - 1500, len(whole), 150)]:
        damaged = bytearray(whole)
        damaged[place] ^= 1 << rng.integers(8)
        (tmp_path / "model").write_bytes(damaged)
        try:
            np.testing.assert_array_equal(predict(hb.load(tmp_path / "model")), expected)
        except hb.FormatError:
            refused += 1
    assert refused >= len(headers) > 0


def forged_shape():
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(stream, {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)})
    return stream.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("arrays/0.npy", forged_shape),
        ("arrays/0.npy", lambda: forged_shape().replace(b"}", b"(")),
        ("arrays/0.npy", lambda: forged_shape() + bytes(10**8)),
        ("manifest.json", lambda: b" " * 10**8),
    ],
)
def test_a_forged_size_is_refused_cheaply(name, content, tmp_path):
    with zipfile.ZipFile(tmp_path / "model", "w", zipfile.ZIP_DEFLATED) as archive:
        for member, stored in (members(SAVED) | {name: content()}).items():
            archive.writestr(member, stored)
    hb.load(SAVED)  # so that imports are not measured
    tracemalloc.start()
    with pytest.raises(hb.FormatError, match="damaged"):
        hb.load(tmp_path / "model")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6


def test_an_option_that_a_file_lacks_takes_its_default(tmp_path):
    stored = hb.load(SAVED)._stored()
    del stored.fields["options"]["scale"]
    codec.write(tmp_path / "model", stored)
    assert hb.load(tmp_path / "model").scale == hb.HierarchicalBeta().scale


@pytest.mark.parametrize("name", ["Code", "described", "np", "__class__"])
def test_a_file_can_name_only_models_and_priors(name, tmp_path):
    stored = hb.load(SAVED)._stored()
    stored.fields["options"]["base"] = codec.Named(name, {})
    codec.write(tmp_path / "model", stored)
    with pytest.raises(hb.FormatError):
        hb.load(tmp_path / "model")


def test_changing_an_option_after_fitting_changes_no_answer():
    model = hb.load(FOLDER / "rates_beta_base.hbstan")
    before = model.draws()
    model.method, model.n_draws, model.random_state = "prior", 8, 5
    assert model.draws().equals(before)
