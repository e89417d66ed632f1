"""One versioned file format for every estimator, without pickle.

A model file is an uncompressed zip archive: `model.json` describes the estimator, and each
numeric array is a member of raw little-endian bytes. docs/model-files.md gives the layout.
"""

import json
import math
import os
import warnings
import zipfile
from inspect import signature
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from itlearn import criteria
from itlearn._cluster import AutoMixture, DivergenceClustering, TopographicMap, VectorQuantizer
from itlearn._data.coding import Coding, Factor
from itlearn._data.expressions import Expression
from itlearn._density.parzen import ParzenDensity
from itlearn._projection import DiscriminantProjection
from itlearn._regression import LinearRegressor, NetworkRegressor, TimeDelayRegressor
from itlearn._regression.distribution import Basis, ConditionalDistribution, Leverage
from itlearn._selection import InformationSelector
from itlearn._separation import ICA, BlindDeconvolution, ConvolutiveICA, ProjectionPursuit
from itlearn._utils.files import atomic_outputs
from itlearn._utils.lazy import is_dask_collection
from itlearn._version import __version__
from itlearn.filters import AdaptiveFilter

FORMAT = "itlearn-model"
VERSION = 1
MAX_FILE_BYTES = 2**31
MAX_MANIFEST_BYTES = 2**26

_MANIFEST = "model.json"
_NUMERIC_KINDS = "biufc"
_ESTIMATORS = (
    AdaptiveFilter,
    AutoMixture,
    BlindDeconvolution,
    ConvolutiveICA,
    DiscriminantProjection,
    DivergenceClustering,
    ICA,
    InformationSelector,
    LinearRegressor,
    NetworkRegressor,
    ParzenDensity,
    ProjectionPursuit,
    TimeDelayRegressor,
    TopographicMap,
    VectorQuantizer,
)
#: Named tuples of plain data that fitted attributes hold.
_RECORDS = (Basis, Coding, ConditionalDistribution, Expression, Factor, Leverage)
#: The only classes that a file can instantiate.
_ALLOWED_CLASSES: dict[str, type[Any]] = {
    cls.__name__: cls for cls in (*_ESTIMATORS, *_RECORDS, *map(type, criteria.BY_NAME.values()))
}


class _UnsupportedFileError(ValueError):
    """The file may be valid, but this release cannot read it."""


def save(model: BaseEstimator, path: str | os.PathLike[str]) -> None:
    """Write a fitted itlearn estimator to a file, atomically.

    A criterion of your own is code, so only its name is kept: the loaded model predicts as
    before, and needs `set_params(criterion=...)` before it is fitted again. A `random_state`
    that is a generator, and not an integer, is saved as None.

    Parameters
    ----------
    model : estimator
        A fitted itlearn estimator.
    path : str or path-like
        The file to write; by convention its suffix is `.itl`.
    """
    if not (isinstance(model, BaseEstimator) and _is_built_in(model)):
        raise ValueError(f"model must be an itlearn estimator, got {type(model).__name__}")
    check_is_fitted(model)
    members: dict[str, bytes] = {}
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "itlearn": __version__,
        "model": _encode_value(model, members),
    }
    members[_MANIFEST] = json.dumps(manifest, allow_nan=False).encode()
    with atomic_outputs(Path(path)) as (temporary_path,):
        assert temporary_path is not None
        with zipfile.ZipFile(temporary_path, "w") as archive:
            for name, content in members.items():
                # A bare ZipInfo has a fixed date, so equal models give equal files.
                archive.writestr(zipfile.ZipInfo(name), content)
        _check_size(temporary_path.stat().st_size, len(members[_MANIFEST]))


def load(path: str | os.PathLike[str]) -> Any:
    """Read an estimator written by `save` or `itlearn fit --save`.

    No code from the file is run.

    Parameters
    ----------
    path : str or path-like
        The model file.

    Returns
    -------
    estimator
        The fitted estimator.

    Raises
    ------
    ValueError
        If the file is damaged, too large or written in a newer format.
    """
    with Path(path).open("rb") as file:
        try:
            size = os.fstat(file.fileno()).st_size
            _check_size(size)
            with zipfile.ZipFile(file) as archive:
                return _read_archive(archive, size)
        except _UnsupportedFileError as error:
            raise ValueError(f"{path}: {error}") from None
        except Exception as error:  # damage surfaces as almost any type of exception
            cause = str(error).partition("\n")[0][:200] or type(error).__name__
            raise ValueError(f"{path} is damaged or not an itlearn model ({cause})") from error


def _check_size(file_bytes: int, manifest_bytes: int = 0) -> None:
    if file_bytes > MAX_FILE_BYTES or manifest_bytes > MAX_MANIFEST_BYTES:
        raise _UnsupportedFileError(
            f"a model file may hold {MAX_FILE_BYTES >> 20} MiB, "
            f"of which {MAX_MANIFEST_BYTES >> 20} MiB outside arrays"
        )


def _read_archive(archive: zipfile.ZipFile, size: int) -> Any:
    entries = archive.infolist()
    # With nothing to inflate, memory is bounded by the size of the file.
    compressed = any(entry.compress_type != zipfile.ZIP_STORED for entry in entries)
    if compressed or sum(entry.file_size for entry in entries) > size:
        raise ValueError("its members are compressed or larger than the file")
    _check_size(size, archive.getinfo(_MANIFEST).file_size)
    manifest = json.loads(archive.read(_MANIFEST))
    if manifest["format"] != FORMAT or manifest["version"] < 1:
        raise ValueError("unknown format")
    if manifest["version"] > VERSION:
        raise _UnsupportedFileError(
            f"the model has format version {manifest['version']} and this itlearn reads "
            f"up to {VERSION}; upgrade itlearn"
        )
    members = {entry.filename: archive.read(entry) for entry in entries}
    model = _decode_value(manifest["model"], members)
    check_is_fitted(model)
    _check_consistent(model, size)
    return model


def _check_consistent(model: Any, size: int) -> None:
    """Apply the model to one row, so that it fails here and not in later use."""
    if hasattr(model, "_check_state"):  # a model of signals cannot be applied to one row
        model._check_state()
        return
    n_features = model.n_features_in_
    if not 0 < n_features <= size:
        raise ValueError(f"it claims {n_features} features")
    if np.shape(getattr(model, "feature_names_in_", range(n_features))) != (n_features,):
        raise ValueError("the column names do not match the number of features")
    if hasattr(model, "_predict_example"):  # its columns may hold labels, for which 0 is invalid
        with warnings.catch_warnings(action="ignore"):
            if not np.isfinite(model._predict_example()).all():
                raise ValueError("its predictions are not finite")
        return
    for method in ("predict", "transform", "score_samples"):
        with warnings.catch_warnings(action="ignore"):
            apply = getattr(model, method, np.asarray)
            if not np.isfinite(apply(np.zeros((1, n_features)))).all():
                raise ValueError("its predictions are not finite")


def _is_built_in(value: object) -> bool:
    return type(value) is _ALLOWED_CLASSES.get(type(value).__name__)


def _is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _encode_value(value: Any, members: dict[str, bytes]) -> Any:
    """Convert a value to JSON, moving the bytes of its numeric arrays into `members`."""

    def encode_items(items: Any) -> list[Any]:
        return [_encode_value(item, members) for item in items]

    def encode_mapping(items: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(items, encode_items(items.values()), strict=True))

    match value:
        case np.generic():
            return _encode_value(value.item(), members)
        case float() if not math.isfinite(value):
            return {"float": repr(value)}
        case None | int() | float() | str():
            return value
        case complex():
            return {"complex": encode_items([value.real, value.imag])}
        case list():
            return encode_items(value)
        case tuple() if not _is_built_in(value):
            return {"tuple": encode_items(value)}
        case dict():
            return {"dict": [encode_items(pair) for pair in value.items()]}
        case np.ndarray() if value.dtype.kind in _NUMERIC_KINDS:
            member, dtype = f"arrays/{len(members)}", value.dtype.newbyteorder("<")
            members[member] = value.astype(dtype, copy=False).tobytes()
            return {"array": member, "dtype": dtype.str, "shape": value.shape}
        case np.ndarray() if value.dtype.kind in "OU":
            return {"objects": encode_items(value.flat), "shape": value.shape}
        case BaseEstimator() if _is_built_in(value):
            fitted = {
                name: item
                for name, item in value.__getstate__().items()
                if _is_fitted_name(name) and not is_dask_collection(item)
            } | getattr(value, "_get_saved_attributes", dict)()
            params = encode_mapping(value.get_params(deep=False))
            return {
                "class": type(value).__name__,
                "params": params,
                "fitted": encode_mapping(fitted),
            }
        case criteria.Criterion() | tuple() if _is_built_in(value):
            params = {name: getattr(value, name) for name in signature(type(value)).parameters}
            return {"class": type(value).__name__, "params": encode_mapping(params), "fitted": {}}
        case np.random.Generator() | np.random.RandomState():
            return None  # its state has moved on since the fit, so it could not repeat it
        case _ if isinstance(value, criteria.Criterion) or callable(value):
            return f"{getattr(value, '__name__', type(value).__name__)} (not saved)"
    raise ValueError(f"cannot save a model that holds a {type(value).__name__}")


def _decode_value(node: Any, members: dict[str, bytes]) -> Any:
    match node:
        case None | int() | float() | str():
            return node
        case list():
            return [_decode_value(item, members) for item in node]
        case {"float": str(text)}:
            return float(text)
        case {"complex": [_, _] as parts}:
            return complex(*_decode_value(parts, members))
        case {"tuple": list(items)}:
            return tuple(_decode_value(items, members))
        case {"dict": list(pairs)}:
            return dict(_decode_value(pairs, members))
        case {"array": str(member), "dtype": str(dtype), "shape": list(shape)} if (
            np.dtype(dtype).kind in _NUMERIC_KINDS
        ):
            # Popped, so that a small file cannot ask for many copies of one member.
            flat = np.frombuffer(members.pop(member), dtype)
            return flat.astype(flat.dtype.newbyteorder("=")).reshape(shape)
        case {"objects": list(items), "shape": list(shape)}:
            return np.fromiter(_decode_value(items, members), object).reshape(shape)
        case {"class": str(name), "params": dict(params), "fitted": dict(fitted)}:
            if (cls := _ALLOWED_CLASSES.get(name)) is None:
                raise _UnsupportedFileError(f"itlearn {__version__} has no model {name[:80]!r}")
            instance = cls(**{key: _decode_value(item, members) for key, item in params.items()})
            for key, item in fitted.items():
                if not _is_fitted_name(key):
                    raise ValueError(f"{key!r} is not a fitted attribute")
                setattr(instance, key, _decode_value(item, members))
            return instance
    raise ValueError("an entry is of no known kind")
