"""Reduces written or transcribed ATC speech to canonical words and digits."""

import re
import unicodedata

# ruff: noqa: SIM905
_UNITS = "zero one two three four five six seven eight nine".split()
_TEENS = "ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen".split()
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety".split()
_DIGITS = {word: str(digit) for digit, word in enumerate(_UNITS)} | {
    "tree": "3",
    "fower": "4",
    "fife": "5",
    "niner": "9",
}
_NUMBERS = _DIGITS | {word: str(10 + index) for index, word in enumerate(_TEENS)}
_NUMBERS |= {word: str(20 + 10 * index) for index, word in enumerate(_TENS)}
_DIGIT = "|".join(_DIGITS)
_NONZERO_DIGIT = "|".join(word for word in _DIGITS if word != "zero")
_NUMBER = "|".join((*_NUMBERS, "hundred", "thousand"))
_HESITATION = r",? ?\b(?:a+h+|u+h+m*|e+h+m*|e+r+m?|u+m+|a+h+m+|hm+|m+h*m+|aa+)\b(?:,|\.+)?|\.{2,}"

# Applied in order, before number words become digits.
_WORD_SUBSTITUTIONS = [
    (r"\[[^\]]*\]|<[^>]*>", " unintelligible "),
    (r"(?<=\d),(?=\d{3}\b)", ""),
    (r"(?<=\d),(?=\d)", "."),
    (r"(?<=[a-z])(?=\d)|(?<=\d)(?=[a-z\u00b0])", " "),
    (r"(?<=[a-z\d])[-\u2010-\u2013](?=[a-z\d])", " "),
    (r"\u2019", "'"),
    # "Three, uh, four thousand" is 4,000 or 34,000.
    (rf"\b({_DIGIT})(?:{_HESITATION}) ?(?=(?:{_DIGIT}) thousand)", r"\1 unintelligible "),
    (_HESITATION, " "),
    (r"[;:!()\"\u2014]|\.(?!\d)| - |,", " , "),
    (r"\?", " ? "),
    (r"\s+", " "),
    (r"\btousand\b", "thousand"),
    (rf"\b({_NUMBER}|\d) oh?\b(?= (?:{_DIGIT}|\d|oh?)\b)", r"\1 zero"),
    (rf"\b(heading|{_NUMBER}|\d) oh?\b(?!')", r"\1 zero"),
    (rf"\bdouble ({_DIGIT})\b", r"\1 \1"),
    (rf"\btriple ({_DIGIT})\b", r"\1 \1 \1"),
    (rf"\b(hundred|thousand) and (?={_NUMBER})", r"\1 "),
    (r"\ba (hundred|thousand)\b", r"one \1"),
]
# Applied in order, after that.
_DIGIT_SUBSTITUTIONS = [
    (r"\b(?:knots?|kts|kn|kias)\b", "kt"),
    (r"\b(?:flight ?level|level|f/l)\b", "fl"),
    (r"\b(?:feet|foot)\b", "ft"),
    (r"\b(?:km/h|kph|kilomet(?:re|er)s (?:per|an) hour)\b", "kmh"),
    (r"\b(?:m/s|mps|met(?:re|er)s per second)\b", "ms"),
    (r"\bmet(?:re|er)s?\b", "m"),
    (r"\b(?:ft (?:(?:per|a) min(?:ute)?)|ft ?/ ?min)\b", "fpm"),
    (r"\b(?:degrees?)\b|\u00b0", "deg"),
    (r"\bhdg\b", "heading"),
    (r"\b(?:air ?speed|ias|spd)\b", "speed"),
    (r"\b(?:decrease|slow(?: down)?)\b", "reduce"),
    (r"\b(?:accelerate|speed up)\b", "increase"),
    (r"\bdescent\b", "descend"),
    (r"(?<!\d )\b(max|min)\b", r"\1imum"),
    (r"\bre ?clear(?:ed)?\b", "cleared"),
    (r"\bdon't\b", "do not"),
    (r"(?:\b0 )?\b(?:decimal|point) (?=\d)", "."),
    (r"\bm (?=0?\.\d)", "mach "),
    (r"(?<=\.\d) (?=\d\b)", ""),
    (r"(?<=thousand) ,(?= \d hundred(?! (?:fpm|kt|\d)))", ""),
]
_WORD_RULES, _DIGIT_RULES = (
    [(re.compile(pattern), replacement) for pattern, replacement in rules]
    for rules in (_WORD_SUBSTITUTIONS, _DIGIT_SUBSTITUTIONS)
)
_TENS_AND_UNIT = re.compile(rf"\b({'|'.join(_TENS)}) ({_NONZERO_DIGIT})\b")


def normalize_text(text: str) -> str:
    """Returns `text` in lower case, without hesitations, with canonical units and digits.

    Each spoken number remains a token: "two seventy-five" becomes "2 75".
    """
    text = " ".join(unicodedata.normalize("NFKC", text).lower().split())
    for pattern, replacement in _WORD_RULES:
        text = pattern.sub(replacement, text)
    text = _TENS_AND_UNIT.sub(lambda match: _NUMBERS[match[1]][0] + _DIGITS[match[2]], text)
    text = re.sub(r"[a-z]+", lambda word: _NUMBERS.get(word[0], word[0]), text)
    for pattern, replacement in _DIGIT_RULES:
        text = pattern.sub(replacement, text)
    return text.strip()


def join_digits(tokens: list[str]) -> str | None:
    """Returns the digits of the one number that `tokens` spell, or None if there is none.

    The tokens are digits, "hundred" and "thousand", as in "1 7 thousand 9 hundred".
    """
    text = " ".join(tokens)
    if re.fullmatch(r"\d{1,6}|\d( \d){1,4}|\d \d\d|\d{1,2} (?:\d00|000)", text, re.ASCII):
        return text.replace(" ", "")
    match = re.fullmatch(
        r"(?:(\d ?\d?) thousand ?)?(?:(\d ?\d?) hundred(?: (\d\d?))?|(?<= )(\d00))?", text, re.ASCII
    )
    if not (text and match):
        return None
    thousands, hundreds, *rest = (int((part or "0").replace(" ", "")) for part in match.groups())
    return (
        None if thousands and hundreds > 9 else str(1000 * thousands + 100 * hundreds + sum(rest))
    )
