"""English numbers in words, where they can only be meant as numbers."""

import re

SCALES = {"thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_VALUES = {word: value for value, word in enumerate(_SMALL.split())} | {
    word: 10 * value for value, word in enumerate(_TENS.split(), 2)
}
_BELOW_100 = (
    rf"(?:(?:{'|'.join(_TENS.split())})(?:[- ](?:{'|'.join(_SMALL.split()[1:10])}))?|{'|'.join(_SMALL.split())})\b"
)
_BELOW_1000 = rf"{_BELOW_100}(?: hundred\b(?: (?:and )?{_BELOW_100})?)?"
_SCALE = rf" (?:{'|'.join(SCALES)})\b"
_NUMBER = re.compile(rf"\b{_BELOW_1000}(?:{_SCALE},? (?:and )?{_BELOW_1000}){{0,4}}(?:{_SCALE})?", re.IGNORECASE)
_PART_OF_MORE = re.compile(
    r"[- ](?:half|halves|thirds?|quarters?|\w{2,9}ths?(?<!month)(?<!months)|point|dozen|and a)\b"
)
_DECLARED = re.compile(r"answer(?: is:?|:)[* ]{1,4}\Z", re.IGNORECASE)
_ENDS = re.compile(r"\**(?:[.!]|$)", re.MULTILINE)


def in_digits(text: str) -> str:
    """Beside digits, a word counts only as the declared answer: "12 in the two boxes" gives 12."""
    has_digits = re.search(r"\d", text)

    def written(number: re.Match[str]) -> str:
        before = text[max(0, number.start() - 20) : number.start()]
        declared = _DECLARED.search(before)
        # "One" is mostly a pronoun.
        is_pronoun = number[0].lower() == "one" and not ((declared or not before) and _ENDS.match(text, number.end()))
        if is_pronoun or (has_digits and not declared) or _PART_OF_MORE.match(text, number.end()):
            return number[0]
        return str(_value(number[0]))

    return _NUMBER.sub(written, text)


def _value(words: str) -> int:
    total = group = 0
    for word in re.findall("[a-z]+", words.lower()):
        if word in SCALES:
            total, group = total + group * 10 ** SCALES[word], 0
        else:
            group = group * 100 if word == "hundred" else group + _VALUES.get(word, 0)
    return total + group
