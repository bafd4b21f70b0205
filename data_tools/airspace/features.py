"""Reads polygons and their properties from GeoJSON, `traffic` or openAIP JSON, and GIS files."""

import importlib.util
import itertools
import pathlib
import unicodedata
import zipfile
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyproj
import shapely
lazy import pyogrio

from data_tools import files
from data_tools.airspace import limits
from data_tools.config import DataConfig, format_flag
from data_tools.io import sources
from data_tools.receipt import Receipt, format_names
from hgrl_jax import errors

_NAME_KEYS = ("name", "sector", "designator", "id")
# These rank below a feature's own `id`. The second is EUROCONTROL's.
_FALLBACK_NAME_KEYS = ("ident", "av_airspac")
_GIS_FORMATS = {".kml": "KML", ".kmz": "KMZ", ".shp": "shapefile", ".gpkg": "GeoPackage"}
_UNKNOWN_FORMAT = "The file is neither GeoJSON nor traffic's airspace JSON"
# The members of a JSON object without `properties` that are not its properties.
_STRUCTURE_KEYS = ("type", "geometry", "geometries", "coordinates", "bbox", "crs", "id")
_REMEDY = "save the sectors as GeoJSON"


class Feature(NamedTuple):
    """The sector `name`, the `properties` by lower-case key, and a GeoJSON (multi)polygon.

    `source_properties` are the properties as the file spells them. `layer` names the file, and its
    layer if it has several.
    """

    name: str
    properties: dict[str, Any]
    geometry: dict[str, Any]
    source_properties: dict[str, Any]
    layer: str = ""


def read_features(pattern: str, config: DataConfig, receipt: Receipt) -> list[Feature]:
    """Returns the polygons of `pattern`, a file, directory or glob.

    `config.columns` renames properties. `receipt` lists the skipped files and features.
    """
    paths = files.require_paths(pattern)
    paths = [path for match in paths for path in sorted(match.rglob("*")) or [match]]
    gis_paths = {path: members for path in paths if (members := _find_gis_datasets(path))}
    features = []
    for dataset in itertools.chain(*gis_paths.values()):
        path, layers = pathlib.PurePath(dataset), _read_gis(dataset)
        for layer, nodes in layers.items():
            label = f"{path.name} (layer {layer})" if len(layers) > 1 else path.name
            features += _extract_polygons(nodes, path.stem, label, config, receipt)
    for source in sources.find_sources(pattern, receipt, excluded_paths=gis_paths):
        with source.annotate_errors():
            source.reject_foreign_format(_REMEDY)
            if not source.is_json:
                is_parquet = source.read_head(4) == b"PAR1"
                problem = "The Parquet format is not supported" if is_parquet else _UNKNOWN_FORMAT
                raise errors.InputError(f"{problem}; {_REMEDY}.")
            try:
                documents = list(source.iter_documents())
                features += _extract_polygons(
                    documents, source.stem, source.base_name, config, receipt
                )
            except (KeyError, TypeError, AttributeError, IndexError) as error:
                raise errors.InputError(f"{_UNKNOWN_FORMAT}; {_REMEDY}.") from error
    return features


def _extract_polygons(
    documents: list[Any], stem: str, layer: str, config: DataConfig, receipt: Receipt
) -> list[Feature]:
    """Returns the polygons of one `layer`. Those without a name are named `stem`."""
    renames = {key: name.lower() for key, name in config.parse_pairs("columns").items()}
    features, skipped, nameless_properties = [], [], []
    for node in _iter_nodes(documents):
        raw_properties = _get_properties(node).items()
        properties = {key.strip().lower(): value for key, value in raw_properties if value != ""}
        properties |= {key: properties[name] for key, name in renames.items() if name in properties}
        names = [*map(properties.get, _NAME_KEYS), node.get("id")]
        names += map(properties.get, _FALLBACK_NAME_KEYS)
        declared_name = next((name for name in names if name is not None), None)
        name = str(stem if declared_name is None else declared_name)
        name = unicodedata.normalize("NFC", name.strip())
        geometry = node.get("geometry", node) or {"type": "geometry"}
        for member in geometry.get("geometries", [geometry]):
            if member["type"] in ("Polygon", "MultiPolygon") and any(member["coordinates"]):
                features.append(Feature(name, properties, member, dict(raw_properties), layer))
                nameless_properties += [properties] * (declared_name is None)
            else:
                prefix = "" if any(member.get("coordinates", ())) else "empty "
                skipped.append(f"{name} ({prefix}{member['type']})")
    _reject_unread_names(nameless_properties)
    if skipped:
        receipt.add_note("Skipped", f"features without an area in {stem}: {format_names(skipped)}")
    return features


def _get_properties(node: dict[str, Any]) -> dict[str, Any]:
    """Returns the `properties` of `node`, or else the members beside its geometry."""
    return node.get("properties") or {
        key: value for key, value in node.items() if key not in (*_STRUCTURE_KEYS, "properties")
    }


def _reject_unread_names(nameless_properties: list[dict[str, Any]]) -> None:
    """Raises if features that would be merged into one sector differ in a text property."""
    keys = {key for row in nameless_properties for key in row if isinstance(row[key], str)}
    differing_keys = [
        key
        for key in sorted(keys - limits.KEYS)
        if len({str(row.get(key)) for row in nameless_properties}) > 1
    ]
    if differing_keys:
        raise errors.InputError(
            f"{len(nameless_properties):,} features have no name, but differ in "
            f"{format_names(differing_keys)}. Set the property that names a sector with "
            f"{format_flag('columns', f'name={differing_keys[0]}')}."
        )


def _iter_nodes(node: Any) -> Iterator[dict[str, Any]]:
    """Yields each feature or bare geometry in the JSON value `node`."""
    if isinstance(node, list) or "features" in node:
        for feature in node if isinstance(node, list) else node["features"]:
            yield from _iter_nodes(feature)
    elif "items" in node and "geometry" not in node:  # A page of openAIP's API.
        yield from _iter_nodes(node["items"])
    elif "shapes" in node:
        for shape in node["shapes"]:
            yield {"properties": node | shape, "geometry": shape["polygon"]}
    else:
        yield node


def _find_gis_datasets(path: pathlib.Path) -> list[str]:
    """Returns the GDAL paths of the GIS files that `path` is or, as a zip, contains."""
    datasets = [str(path.absolute())]
    if path.suffix.lower() == ".zip" and path.is_file():
        with sources.Source.from_path(path).annotate_errors(), zipfile.ZipFile(path) as archive:
            datasets = [f"/vsizip/{path.absolute()}/{name}" for name in archive.namelist()]
    names = {dataset: pathlib.PurePath(dataset) for dataset in datasets}
    return [
        dataset
        for dataset, name in names.items()
        if name.suffix.lower() in _GIS_FORMATS and not name.name.startswith(".")
    ]


def _read_gis(path: str) -> dict[str, list[dict[str, Any]]]:
    """Returns the features of each layer in `path`, as GeoJSON in WGS84."""
    format_name = _GIS_FORMATS[pathlib.PurePath(path).suffix.lower()]
    if not importlib.util.find_spec("pyogrio"):
        raise errors.InputError(
            f"{path} is in {format_name} format, which needs the gis extra; "
            f"run `pip install pyogrio`, or {_REMEDY}."
        )
    layers = {}
    try:
        for layer, geometry_type in pyogrio.list_layers(path):
            if geometry_type is None:
                continue
            table = pyogrio.read_arrow(path, layer=layer, read_geometry=False)[1]
            # Unlike `read_arrow`, this converts arcs to line segments, which Shapely needs.
            metadata, _, encoded, _ = pyogrio.raw.read(path, layer=layer, columns=[])
            geometries = shapely.from_wkb(encoded)
            if metadata["crs"]:
                projection = pyproj.Transformer.from_crs(metadata["crs"], 4326, always_xy=True)
                geometries = shapely.transform(geometries, projection.transform, interleaved=False)
            # A layer has one schema, so a null is a property that the feature does not state.
            layers[layer] = [
                {
                    "properties": {key: value for key, value in row.items() if value is not None},
                    "geometry": geometry and shapely.geometry.mapping(geometry),
                }
                for row, geometry in zip(table.to_pylist(), geometries, strict=True)
            ]
    except (RuntimeError, shapely.errors.ShapelyError) as error:  # The base of pyogrio's, pyproj's.
        hint = (
            " Keep its .shx, .dbf and .prj files beside it." if format_name == "shapefile" else ""
        )
        raise errors.InputError(
            f"{path} cannot be read as {format_name}; {_REMEDY}.{hint}"
        ) from error
    return layers
