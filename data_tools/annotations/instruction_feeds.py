"""Extracts controller instructions from the nested JSON formats of `readers.feeds`."""

from data_tools.annotations.phraseology import Instruction, make_mach_instruction
from data_tools.readers import feeds
from hgrl_jax import units


def _flatten_clearances(flight: dict) -> feeds.Rows:
    """Yields the changed fields of each record, since SCAT stores the active clearance."""
    active: dict[str, Instruction] = {}
    for record in flight.get("fpl", {}).get("fpl_clearance") or ():
        instructions = {}
        if (level := record.get("cfl")) is not None:
            ft_per_unit = 1 if record["cfl_unit"] == "A" else units.FT_PER_FLIGHT_LEVEL
            instructions["height"] = Instruction("height", level * ft_per_unit)
        if (speed := record.get("assigned_speed_val")) is not None:
            if record["assigned_speed_unit"] == "MACH":
                instructions["speed"] = make_mach_instruction(speed)
            else:
                instructions["speed"] = Instruction("speed", speed, "indicated")
        if (heading := record.get("assigned_heading_val")) is not None:
            instructions["heading"] = Instruction("heading", heading)
        for kind, instruction in instructions.items():
            if instruction != active.get(kind):
                yield record["time_stamp"] + "Z", str(flight["id"]), *instruction
        active = instructions


def _flatten_selections(document: dict) -> feeds.Rows:
    """Yields every selected altitude in a readsb `document`, including unchanged ones."""
    observations = feeds.iter_readsb_aircraft(document)
    if "trace" in document:
        observations = (
            (
                document["timestamp"] + point[0],
                {"hex": document["icao"], **feeds.get_trace_details(point)},
            )
            for point in document["trace"]
        )
    for time_s, aircraft in observations:
        if (selected_ft := aircraft.get("nav_altitude_mcp")) is not None:
            yield time_s, aircraft["hex"], *Instruction("height", round(selected_ft, -2))


_INSTRUCTION_COLUMNS = ("time", "flight", *Instruction._fields)
CLEARANCES = feeds.Feed("SCAT clearances", _INSTRUCTION_COLUMNS, _flatten_clearances)
SELECTIONS = feeds.Feed("readsb selected altitudes", _INSTRUCTION_COLUMNS, _flatten_selections)
INSTRUCTIONS = {feeds.SCAT: CLEARANCES, feeds.AIRCRAFT: SELECTIONS, feeds.TRACE: SELECTIONS}
