"""The automatic models of signal windows."""

import importlib.util
import pickle
from dataclasses import replace

import numpy as np
import pytest
from helpers.constants import set_constant
from helpers.datasets import windows

import corelet
from corelet import CoresetClassifier, CoresetRegressor
from corelet.automatic.signals import teaching

pytestmark = pytest.mark.slow

X, y, pitch = windows()
X_new, y_new, pitch_new = windows(seed=1)
BUDGETS = {"none": {}, "flash": {"max_flash": "4kB"}, "size": {"max_size": "8kB"}}


@pytest.fixture(scope="module", params=BUDGETS)
def classifier(request):
    return CoresetClassifier(signal=True, random_state=0, **BUDGETS[request.param]).fit(X, y)


@pytest.fixture(scope="module", params=["none", "flash"])
def regressor(request):
    return CoresetRegressor(signal=True, random_state=0, **BUDGETS[request.param]).fit(X, pitch)


def exported_module(model, folder):
    corelet.export(model, folder / "m.py")
    spec = importlib.util.spec_from_file_location("m", folder / "m.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_it_tells_pitches_whatever_their_phase(classifier, regressor):
    assert classifier.score(X_new, y_new) > 0.97
    assert regressor.score(X_new, pitch_new) > 0.95


def test_intervals_cover_new_windows(regressor):
    low, high = regressor.predict_interval(X_new, 0.9)
    assert 0.8 < np.mean((low <= pitch_new) & (pitch_new <= high)) <= 1


def test_files_pickles_and_the_python_export_answer_alike(classifier, regressor, tmp_path):
    for model in (classifier, regressor):
        corelet.save(model, tmp_path / "m.corelet")
        assert (tmp_path / "m.corelet").stat().st_size <= (8000 if model.max_size else np.inf)
        expected = model.predict(X_new[:20])
        for other in (corelet.load(tmp_path / "m.corelet"), pickle.loads(pickle.dumps(model))):
            np.testing.assert_allclose(other.predict(X_new[:20]), expected, rtol=1e-6)
        module = exported_module(model, tmp_path)
        np.testing.assert_allclose(module.predict(X_new[:20]), expected, rtol=1e-4)
        with pytest.raises(ValueError, match="3 channels of 64"):
            module.predict(X_new.transpose(0, 2, 1))


def test_formats_that_cannot_hold_it_say_so(classifier, tmp_path):
    for name in ("m.onnx", "m.libsvm", *["m.c"] * (classifier.max_flash is None)):
        with pytest.raises(ValueError, match="exports to Python, and to C if"):
            corelet.export(classifier, tmp_path / name)


def test_it_names_the_channel_that_matters(classifier):
    assert classifier.feature_importances_[0] > 0.6
    explanation = classifier.explain(X_new[:4])
    assert explanation.names == ["channel_0", "channel_1", "channel_2"]
    total = explanation.baseline + explanation.contributions.sum(axis=1)
    np.testing.assert_allclose(total, explanation.scores, atol=1e-3)
    assert len(classifier.signal_features_) == len(classifier.model_.bank.specs)
    assert all("channel_" in sentence for sentence in classifier.signal_features_)


def test_one_seed_gives_one_model_on_any_threads_and_from_any_container(tmp_path):
    import dask.array as da

    np.save(tmp_path / "X.npy", X)
    containers = [X, list(X), np.load(tmp_path / "X.npy", mmap_mode="r")]
    scores = [
        CoresetClassifier(signal=True, random_state=0, n_jobs=n_jobs)
        .fit(rows, y)
        .predict_proba(X_new)
        for rows, n_jobs in zip(containers, (1, 2, 2), strict=True)
    ]
    np.testing.assert_array_equal(scores[1:], [scores[0]] * 2)
    lazy = CoresetClassifier(signal=True, random_state=0)
    lazy.fit(da.from_array(X, (70, 3, 64)), da.from_array(y, 70))
    assert np.mean(lazy.predict(da.from_array(X_new, (70, 1, 64))).compute() == y_new) > 0.97


def test_more_windows_than_the_pilot_or_the_memory_holds_are_streamed(monkeypatch):
    set_constant(monkeypatch, "PILOT_WINDOWS", 60)
    many, labels, _ = windows(1500, n_channels=1, n_samples=32)
    model = CoresetClassifier(signal=True, max_memory="100MB", random_state=0)
    model.fit(many[:, 0], labels)
    assert model.n_rows_ == model.core_points_.shape[0] == 1500
    assert model.score(*windows(n_channels=1, n_samples=32, seed=1)[:2]) > 0.9


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1e7, 0), (1, 101_325), (1e-3, 9.81)])
def test_the_sensors_unit_and_offset_do_not_matter(scale, offset):
    model = CoresetClassifier(signal=True, random_state=0).fit(X * scale + offset, y)
    assert model.score(X_new * scale + offset, y_new) > 0.97


def test_a_variation_that_does_harm_is_not_kept(monkeypatch):
    harmless, misleading = (lambda copies, rng: copies), (lambda copies, rng: copies)
    used, labelled = [], teaching._labelled

    def labelled_or_misled(teacher, originals, n_copies, variations, **settings):
        used.append(variations)
        copies = labelled(teacher, originals, n_copies, variations, **settings)
        # Each class gets the next one's score, so these copies contradict the real windows.
        is_misled = misleading in variations
        return replace(copies, y=np.roll(copies.y, 1, axis=1)) if is_misled else copies

    monkeypatch.setattr(teaching, "variations_for", lambda _: [misleading, harmless])
    monkeypatch.setattr(teaching, "_labelled", labelled_or_misled)
    CoresetClassifier(signal=True, max_flash="3kB", random_state=0).fit(X, y)
    assert used[-1] == [harmless]


def test_windows_with_their_channels_last_get_a_warning():
    channels_last = np.tile(X, (1, 2, 1)).transpose(0, 2, 1)
    with pytest.warns(UserWarning, match=r"6 channels of \d+ samples, pass X.transpose"):
        CoresetClassifier(signal=True, effort="fast").fit(channels_last, y)


def test_shrink_gives_a_model_of_signals(tmp_path):
    teacher = CoresetClassifier(signal=True, random_state=0).fit(X, y)
    small = corelet.shrink(teacher, X, max_flash="3kB", random_state=0)
    assert small.signal and small.fidelity_ > 0.9 and small.score(X_new, y_new) > 0.95
    corelet.export(small, tmp_path / "m.c")
    assert "m_push" in (tmp_path / "m.h").read_text()


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        (np.where(X > 1.5, np.nan, X), {}, "NaN or infinity in channel 0"),
        (X[:, :, :3], {}, "at least 4 samples"),
        (X[..., None], {}, "windows, channels, samples"),
        ([X[0], *X[1:, :, :50]], {}, "differ in shape"),
        (X, {"monotonic_cst": [1, 0, 0]}, "does not apply to a `signal`"),
        (X, {"max_flash": "1kB"}, "Raise it"),
    ],
)
def test_bad_input_is_refused_with_its_cause(rows, settings, message):
    with pytest.raises(ValueError, match=message):
        CoresetClassifier(signal=True, **settings).fit(rows, y)


def test_windows_of_another_shape_are_refused(classifier):
    with pytest.raises(ValueError, match="needs 3 of 64"):
        classifier.predict(X_new.transpose(0, 2, 1))
