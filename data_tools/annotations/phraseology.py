"""Parses height, speed and heading instructions from ATC phraseology.

Text is normalised, its corrections are applied, and clauses that instruct nothing are
removed. A value is accepted only if its entire run of digits is one plausible number.
"""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from data_tools import unit_factors
from data_tools.annotations import spoken


class Instruction(NamedTuple):
    """One instruction to a flight.

    Attributes:
        kind: `height`, `speed` or `heading`.
        value: in ft, kt or degrees, or a Mach number.
        form: `target`, an altitude, indicated airspeed or magnetic heading; `change`, relative
            to the current state; `mach`; `minimum` or `maximum`, a limit on the airspeed;
            `minimum_mach` or `maximum_mach`; `indicated`, an airspeed even in simulated
            traffic; or `ground`, a ground speed or true track.
        direction: 1 for right or faster, -1 for left or slower, 0 if unspecified.
    """

    kind: str
    value: float
    form: str = "target"
    direction: int = 0


class ParsedText(NamedTuple):
    """The `instructions` of a text, and the number of its clauses that were not understood."""

    instructions: list[Instruction]
    failure_count: int


_KT_PER_UNIT = {unit.replace("/", ""): kt for unit, kt in unit_factors.KT.items()}
_SIGNS = {"left": -1, "right": 1, "reduce": -1, "increase": 1}
_MAX_VALUES = {"height": 70_000, "speed": 1_000, "heading": 360}
_KINDS = tuple(_MAX_VALUES)
_MAX_CHARACTERS = 1_000
# No aircraft is assigned a lower speed, so a smaller number is an amount.
_MIN_TARGET_KT, _MAX_TARGET_KT = 60, 600

_TOKEN = r"(?:\d++(?!\.\d)|hundred\b|thousand\b)"
_RUN = rf"(?<![.\d]){_TOKEN}(?: {_TOKEN})*+"
_OTHER_UNIT = r"deg|miles?|nm|minutes?|o'clock"
_VERB = r"(?:climb|descend|maintain|reduce|increase|turn|fly|cross|stop|continue|cleared)"
_LOWER_LIMIT, _UPPER_LIMIT = "greater|more|faster|above|higher|better", "less|slower|below|lower"
_BOUND = f"or (?:{_LOWER_LIMIT}|{_UPPER_LIMIT})|m(?:in|ax)imum(?= ?(?:,|$))"
_CORRECTION = re.compile(
    r"(?:, )?\b(?:correction|sorry|i mean|make (?:that|it)|(?:or )?rather|"
    r"(?:w?h?oops|excuse me|pardon(?: me)?|(?:no )?wait|my mistake)(?= (?:, )?(?:fl|heading|\d))|"
    r"(?:scratch|belay|cancel) that|"
    r"(?:no|negative|actually|i say again)(?= (?:, )?(?:fl|heading|\d)))\b(?: ,)? ?"
)
# Each ends with its clause, or at the next verb.
_INFORMATION = (
    r"wind|ground speed|rate|passing|leaving|reaching|qnh|altimeter|squawk|visibility|rvr|"
    r"turbulence|(?:transition|minimum|safe|vectoring) (?:altitude|fl)"
)
_FINAL_INFORMATION = re.compile(rf"\b(?:{_INFORMATION}|runway)\b(?:(?!\b{_VERB}\b).)*$")
# Each governs the rest of its clause, verbs included.
_NEGATION = (
    r"expect\w*|request\w*|report|unable|cancel\w*|not|never|negative|say|confirm|verify|able|"
    r"if|unless|what|can you|could you|would you|do you|are you|did you|will|was|were|advise|"
    r"in case|in the event|stand ?by for|when you"
)
_REMOVALS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\bbreak\b.*", ""),  # The rest addresses another flight.
        (r".*\bdisregard\b", ""),
        (r"\b(?:i say again|when (?:able|ready)|(?:at )?(?:pilot'?s?|your|own) discretion)\b", ""),
        (r"\b(?:due(?: to)?|clear of|for|because of|to avoid) (?:the )?traffic\b", ","),
        (
            r"\b(?:do not exceed|not? (?:to exceed|(?:faster|more|greater) than)|at most)\b",
            "maximum",
        ),
        (r"\b(?:not? (?:less|slower) than|at least)\b", "minimum"),
        (rf" ?, (?=(?:{_BOUND})\b)", " "),
        (r"(?:[^,]*,(?= \d))?[^,]*\?", ","),
        (rf"\b(?:{_NEGATION})\b[^,]*(?:, (?:fl )?\d[^,]*)*", ","),
        (r"\b(?:(?:descend|climb) rate|rate of (?:descend|climb))\b", "rate"),
        (rf"\b(?:traffic|preceding)\b(?:(?!\b{_VERB}\b).|(?<!, )cleared)*", ", "),
        (rf"\b(?:from|leave) fl {_RUN}", ""),
        (rf"\b(?:{_INFORMATION})\b(?:(?!\b{_VERB}\b)[^,])*(?:, (?:fl )?\d[^,]*)*", ", "),
        (r"\bat (?:\d ){3}\d\b|\bat (?:time )?\d{4}\b(?= to\b)", ""),
        (
            rf"(?:\b(?:at|minimum|maximum) )?\b\d+(?: thousand)?"
            rf"(?: \d)?(?: hundred)? fpm\b(?: (?:{_BOUND})\b)?",
            "",
        ),
        (r"\b(?:via (?:the )?(?:sid|star)|direct(?: to)? (?!fl\b)[a-z]+(?= fl\b))", ""),
        (r"\bcross [a-z]+ at\b", "maintain"),
        (r"\b(?:to the|to reach|and|to|at|on|onto|of|the|your|now|immediately|initially)\b", ""),
        (r"\b(?:indicated|number|further|again|please|up|down|back|radar|magnetic)\b", ""),
        (r"\s+", " "),
    ]
]
_HEIGHT = re.compile(
    r"(?:(?P<verb>climb|descend|maintain|cleared|altitude) |^)"
    rf"(?P<level>fl )?(?P<run>{_RUN})(?: (?P<unit>ft|m)\b)?"
    rf"(?P<excluded> (?:kt|kmh|ms|per|above|below|higher|lower|agl|separation|"
    rf"{_OTHER_UNIT})\b| ?/)?"
)
_SPEED = re.compile(
    r"(?:(?P<verb>reduce|increase|maintain|speed|maximum|minimum) (?:speed )?(?P<by>by )?|^)"
    rf"(?:(?:mach )?(?P<mach>0?\.\d+|(?<=mach )\d ?\d\b(?! \d))"
    rf"|(?P<run>{_RUN})(?: (?P<unit>kt|kmh|ms)\b)?)"
    rf"(?: (?P<limit>{_BOUND})\b)?"
    rf"(?P<excluded> (?:ft|m|mph|{_OTHER_UNIT})\b)?"
)
_HEADING = re.compile(
    rf"\b(?:(?P<side>left|right) (?:turn )?)?(?:fly )?heading (?P<run>{_RUN})"
    rf"|\b(?:turn (?P<turn>left|right)|(?P<short>left|right) turn) "
    rf"(?P<by>by )?(?P<angle>{_RUN})(?P<deg> deg)?"
    rf"|\bturn (?:by )?(?P<amount>{_RUN}) deg (?P<trailing>left|right)"
)
# A clause that has one of these and a number was meant as an instruction.
_COMMAND = re.compile(
    r"\b(?:climb|descend|maintain|reduce|increase|turn|heading|speed|mach|fl|maximum|minimum)\b"
)
_ALTERNATIVES = re.compile(r"\d(?: [a-z]+)? or \.?\d")
_TRAILING_BOUND = re.compile(rf"(?:\d|ft|m|kt|deg|thousand|hundred) (?:{_BOUND})\b")
_CLAUSE_START = re.compile(
    r"(?:(?<=\d)|(?<=\b(?:ft|kt))|(?<=\bm)|(?<=\bdeg)|(?<=thousand)|(?<=hundred)) "
    rf"(?=(?:{_VERB}|speed|mach|fl|heading|contact)\b)"
)


def parse_text(text: str) -> ParsedText:
    """Returns the instructions in `text`, at most one of each kind, and counts the failures."""
    if len(text) > _MAX_CHARACTERS:
        return ParsedText([], 1)
    parts = _CORRECTION.split(spoken.normalize_text(text))
    previous = _reduce_phrase(parts[0])
    found, failure_count = _parse_clauses(previous)
    for part, correction in zip(parts, map(_reduce_phrase, parts[1:]), strict=False):
        # The last value before a correction is withdrawn, whether or not its replacement parses.
        *retained, withdrawn = _split_clauses(previous) or [""]
        stem = re.sub(r" ?\.?\d.*", "", withdrawn)
        # In "descend 4000 ft, altimeter 2992, correction 3000", the number may be either.
        if re.match(r"\.?\d", correction) and not _FINAL_INFORMATION.search(part):
            correction = _complete_correction(correction, stem, withdrawn)
        elif stem.startswith("turn") and correction.startswith(("left", "right")):
            correction = f"turn {correction}"
        elif correction.startswith("heading") and (side := re.search(r"left|right", stem)):
            correction = f"{side[0]} {correction}"
        # A number that was not completed says nothing about the retained clauses.
        correction = re.sub(rf"^{_RUN}(?= ,|$)", "unintelligible", correction)
        replacements, _ = _parse_clauses(correction)
        kinds = {instruction.kind for instruction in replacements}
        # A correction of an earlier clause leaves the last one in force.
        if kinds and kinds <= {old.kind for old in _parse_clauses(" , ".join(retained))[0]}:
            retained.append(withdrawn)
        retained = [c for c in retained if not kinds & {i.kind for i in _parse_clauses(c)[0]}]
        previous = " , ".join([*retained, correction])
        found, failure_count = _parse_clauses(previous)
        failure_count += not replacements
    instructions = []
    for kind in _KINDS:
        candidates = [instruction for instruction in found if instruction.kind == kind]
        # Two different values without a correction are a sequence or a slip.
        if len({instruction[:3] for instruction in candidates}) > 1:
            failure_count += 1
        else:
            instructions += candidates[:1]
    return ParsedText(instructions, failure_count)


def parse_value(kind: str, value: str, unit: str = "") -> Instruction | None:
    """Parses `value`, such as `2400 m`, as an instruction of `kind`; None if invalid.

    `unit` applies if `value` has none, and must agree with it otherwise.
    """
    text = re.sub(r"(?<=\d)[ '](?=\d{3}\b)", "", spoken.normalize_text(value[:_MAX_CHARACTERS]))
    match = re.fullmatch(r"(fl|mach|) ?(\d+(?:\.\d+)?|\.\d+) ?([a-z]*)", text, re.ASCII)
    units = {match[1], match[3], spoken.normalize_text(unit)} - {""} if match else set()
    if not match or len(units) > 1:
        return None
    number, unit = float(match[2]), min(units, default="")
    instruction = None
    if kind == "height" and (unit or "ft") in unit_factors.FT:
        instruction = Instruction(kind, round(number * unit_factors.FT[unit or "ft"], 2))
    elif kind == "speed" and (unit == "mach" or (not unit and 0 < number < 2)):
        instruction = make_mach_instruction(number)
    elif kind == "speed" and (unit or "kt") in _KT_PER_UNIT:
        instruction = Instruction(kind, number * _KT_PER_UNIT[unit or "kt"])
    elif kind == "heading" and unit in ("", "deg"):
        instruction = Instruction(kind, number)
    if not (instruction and _is_in_range(instruction)):
        return None
    # Logs write 0 for "none", and a small speed may be an amount.
    is_slow = (
        kind == "speed" and instruction.form == "target" and instruction.value < _MIN_TARGET_KT
    )
    return None if is_slow or (kind != "heading" and not number) else instruction


def make_mach_instruction(number: float, direction: int = 0) -> Instruction:
    """Returns a speed instruction with `direction` for Mach `number`, written 0.78 or 78."""
    return Instruction("speed", number / (100 if number > 5 else 1), "mach", direction)


def _is_in_range(instruction: Instruction) -> bool:
    return abs(instruction.value) <= (
        3 if instruction.form.endswith("mach") else _MAX_VALUES[instruction.kind]
    )


def _reduce_phrase(phrase: str) -> str:
    """Removes the text of `phrase` that is no instruction, and separates the other clauses."""
    for pattern, replacement in _REMOVALS:
        phrase = pattern.sub(replacement, phrase)
    # In "level six zero two five zero knots", a speed in knots is the last three digits.
    phrase = re.sub(
        r"\b((?:fl|heading) (?:(?:\d ){2,3}|\d{2,3} )|(?:thousand|hundred|ft|\d{4}) )"
        r"(?=(?:[1-3] \d \d|[1-3] ?\d\d) kt)",
        r"\1, ",
        phrase,
    )
    return phrase.strip(" ,")


def _complete_correction(correction: str, stem: str, withdrawn: str) -> str:
    """Returns `correction`, which starts with a number, with the `stem` and unit of `withdrawn`."""
    # In "250 knots or less, correction, 230", the bound may or may not remain.
    if _TRAILING_BOUND.search(withdrawn) and not _TRAILING_BOUND.search(correction):
        return re.sub(r"^[^,]*", "unintelligible ", correction)
    old, new = (re.search(_RUN, clause) for clause in (withdrawn, correction))
    if old and new and not new.start():
        lengths = [len(spoken.join_digits(run[0].split()) or "") for run in (old, new)]
        # In "level two four zero, correction, five zero", the level is 250 or 50.
        if lengths == [3, 2]:
            return correction
        unit = re.match(r" (?:m|kmh|ms)\b", withdrawn[old.end() :])
        if unit and not re.match(r" (?:ft|m|kt|kmh|ms)\b", correction[new.end() :]):
            correction = new[0] + unit[0] + correction[new.end() :]
    return f"{stem} {correction}"


def _split_clauses(phrase: str) -> list[str]:
    """Splits `phrase` at commas, and before each verb that follows a value."""
    phrase = re.sub(r"\b(left|right) , (?=heading)", r"\1 ", phrase)
    clauses = []
    for part in phrase.split(","):
        start = 0
        for match in _CLAUSE_START.finditer(part):
            if re.search(r"\d", part[start : match.start()]):
                clauses.append(part[start : match.start()].strip())
                start = match.end()
        clauses.append(part[start:].strip())
    return [clause for clause in clauses if clause]


def _parse_clauses(phrase: str) -> tuple[list[Instruction], int]:
    instructions, failure_count = [], 0
    for clause, following in itertools.pairwise([*_split_clauses(phrase), ""]):
        parsed = [*_parse_heights(clause), *_parse_speeds(clause), *_parse_headings(clause)]
        valid = [instruction for instruction in parsed if instruction and _is_in_range(instruction)]
        # A number on its own may complete the value before it, or replace it.
        if _ALTERNATIVES.search(clause) or re.fullmatch(_RUN, following):
            valid = []
        # Only a speed can be a limit, and any other bounded value is not a target.
        has_limit = any(instruction.form.startswith(("min", "max")) for instruction in valid)
        if _TRAILING_BOUND.search(clause) and not has_limit:
            valid = []
        command = _COMMAND.search(clause)
        is_missed = not parsed and command is not None and re.search(r"\d", clause[command.end() :])
        failure_count += bool(len(valid) < len(parsed) or is_missed)
        instructions += valid
    return instructions, failure_count


def _parse_heights(clause: str) -> Iterator[Instruction | None]:
    """Yields each height in `clause`, or None for one that is not understood."""
    for match in _HEIGHT.finditer(clause):
        digits = spoken.join_digits(match["run"].split())
        unit = "fl" if match["level"] else match["unit"]
        if match["excluded"] or not (unit or match["verb"] not in (None, "cleared")):
            continue
        number = int(digits or 0)
        if unit == "fl":
            # Levels are multiples of 5, so "level three one" is incomplete.
            is_plausible = number >= 10 and (number % 5 == 0 or match["run"] == digits)
        else:
            # "Descend 600" may be feet, metres or a level; "descend 3000" is feet.
            is_plausible = number > 0 if unit else number >= 1000 and number % 100 == 0
        is_plausible &= not re.match(r" (?:or|unintelligible)\b", clause[match.end() :])
        height_ft = round(number * unit_factors.FT[unit or "ft"], 2)
        yield Instruction("height", height_ft) if is_plausible else None


def _parse_speeds(clause: str) -> Iterator[Instruction | None]:
    """Yields each speed in `clause`, or None for one that is not understood."""
    for match in _SPEED.finditer(clause):
        verb, sign = match["verb"], _SIGNS.get(match["verb"], 0)
        form = verb if verb in ("minimum", "maximum") else "target"
        if match["limit"]:
            form = "maximum" if re.search(f"{_UPPER_LIMIT}|maximum", match["limit"]) else "minimum"
        if match["mach"]:
            if verb or "mach" in match[0]:
                mach = make_mach_instruction(float(match["mach"].replace(" ", "")), sign)
                if form != "target":
                    mach = mach._replace(form=f"{form}_mach")
                yield None if match["by"] or mach.value < 0.3 else mach
            continue
        if match["excluded"] or not (match["unit"] or verb not in (None, "maintain")):
            continue
        speed_kt = (
            int(spoken.join_digits(match["run"].split()) or 0) * _KT_PER_UNIT[match["unit"] or "kt"]
        )
        is_amount = match["by"] or (match["unit"] and speed_kt < _MIN_TARGET_KT)
        if is_amount and sign and speed_kt:
            yield Instruction("speed", sign * speed_kt, "change", sign)
        elif not is_amount and _MIN_TARGET_KT <= speed_kt <= _MAX_TARGET_KT:
            yield Instruction("speed", speed_kt, form, sign)
        else:
            yield None


def _parse_headings(clause: str) -> Iterator[Instruction | None]:
    """Yields each heading or turn in `clause`, or None for one that is not understood."""
    for match in _HEADING.finditer(clause):
        run = match["run"] or match["angle"] or match["amount"]
        digits = spoken.join_digits(run.split()) or ""
        sign = _SIGNS.get(match["side"] or match["turn"] or match["short"] or match["trailing"], 0)
        # A heading has three digits; a turn angle has fewer.
        if digits and (match["by"] or match["amount"] or (match["deg"] and len(digits) < 3)):
            yield Instruction("heading", sign * int(digits), "change", sign)
        elif len(digits) == 3 or (match["run"] == digits and len(digits) == 2):
            yield Instruction("heading", int(digits), "target", sign)
        else:
            yield None
