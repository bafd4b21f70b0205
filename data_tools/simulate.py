"""Writes simulated tracks, sectors and controller instructions to a directory.

python -m data_tools.simulate --kind=approach --days=2 --out=simulated
"""

import dataclasses
import hashlib
import json
import pathlib

from absl import flags

from data_tools import cli, config, files
from data_tools.simulator import settings
from hgrl_jax import errors
from hgrl_jax.io import atomic
lazy from data_tools.simulator import recording

_FILES = ("tracks.parquet", "sectors.geojson", "instructions.csv")
# Lists the SHA-256 of each file written to a directory. Only those files may be replaced.
_DIGEST_FILE = ".simulated.sha256"


def write(simulation: settings.Simulation, output_directory: atomic.PathLike) -> config.DataConfig:
    """Runs `simulation`, writes three files to `output_directory` and returns their paths.

    Raises:
        InputError: One of the files exists and is not unmodified simulator output.
    """
    directory = pathlib.Path(output_directory)
    directory.mkdir(parents=True, exist_ok=True)
    paths, digest_path = [directory / name for name in _FILES], directory / _DIGEST_FILE
    digests = digest_path.read_text(errors="replace").split() if digest_path.exists() else []
    for path in paths:
        if path.exists() and hashlib.sha256(path.read_bytes()).hexdigest() not in digests:
            raise errors.InputError(
                f"{path} exists and is not unmodified simulator output; "
                "move it, or choose another directory."
            )
    result = recording.run(simulation)
    contents = (
        result.tracks.to_parquet(index=False),
        json.dumps(result.sectors).encode(),
        files.format_as_text(result.instructions).to_csv(index=False).encode(),
    )
    with digest_path.open("a") as log:
        log.writelines(f"{hashlib.sha256(data).hexdigest()}\n" for data in contents)
    for path, data in zip(paths, contents, strict=True):
        with atomic.write_atomically(path) as temporary_path:
            temporary_path.write_bytes(data)
    tracks, sectors, instructions = map(str, paths)
    return config.DataConfig(tracks=tracks, sectors=sectors, instructions=instructions)


def main() -> None:
    """Writes the simulation that the flags describe, and prints the file paths."""
    if not flags.FLAGS.out:
        raise errors.InputError("No output directory is set; pass --out=DIR.")
    fields = dataclasses.fields(settings.Simulation)
    simulation = settings.Simulation(
        **{field.name: getattr(flags.FLAGS, field.name) for field in fields}
    )
    data_config = write(simulation, flags.FLAGS.out)
    print(f"Wrote simulated {simulation.kind} traffic:")
    print(data_config.tracks, data_config.sectors, data_config.instructions, sep="\n")


if __name__ == "__main__":
    defaults = settings.Simulation()
    cli.define_flag("kind", defaults.kind, "The airspace type.", enum_values=settings.KINDS)
    cli.define_flag("days", defaults.days, "Days, with light traffic between them.")
    cli.define_flag("hours", defaults.hours, "Working hours of each day.")
    cli.define_flag("sectors", defaults.sectors, "Sectors, each with a different layout.")
    cli.define_flag("seed", defaults.seed, "Random seed of the layouts and the traffic.")
    cli.define_flag("controller", defaults.controller, "Maintain separation between flights.")
    cli.define_flag("out", "", f"The output directory for {', '.join(_FILES)}.")
    cli.run(main)
