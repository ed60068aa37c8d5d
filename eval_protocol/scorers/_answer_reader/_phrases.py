"""How replies declare, deny, hedge and take back an answer. Each is searched for once, or in a short window."""

import re


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE | re.MULTILINE)


_DRESS = r"""(?:[^\w\n.,;?]|_|\\[a-z]{1,8}\b){0,12}"""
"""Brackets, quotes, currency signs, emoji and LaTeX around a value."""
_NAMED = r"(?:(?:options?|choices?|letter|answer) )?"
_UNSURE = r"(?:maybe|perhaps|possibly|probably|even|else)"

SENTENCE_END = re.compile(r"[.!?](?=\s|\Z)|[\n。]")
ABBREVIATION = re.compile(r"(?:\.[A-Z]|\b(?:St|Dr|Mrs?|Ms|Mt|Ft|[A-Z]))\. \Z")
DECLARATION = _words(
    r"(?:(?P<final>\bfinal[ _](?:answer|result)|最终答案|最終答案)"
    r"|\banswers?|\b(?:correct|right|best|my|final) (?:options?|choices?|one|letter)"
    r"|^[#> ]{0,6}(?:choice|option|result)"
    r"|\b(?:respuesta|resposta|réponse|risposta|antwort|ответ)(?: (?:correct[ae]|correta|corretta|finale?))?"
    r"|答案|答え|正解|정답)"
    r"(?: to (?:the|this|your) (?:question|problem)| here)?"
    r"(?:[\"']? ?[:=→]| [-\u2013\u2014] | ?$| (?:is|are|(?:would|must|should|will) be|es|est|ist|é|è)\b:?"
    r"| ?(?:应该|应)?[是为為は은는]:?)\s{0,8}"
    r"|(?:故|所以|因此|应)选:? ?"
    r"|^(?:####|A:) ?(?=[-$]{0,2}[\d.,/]{1,40}(?<!\.)(?: ?%| [a-z]{1,12})?\.? {0,4}$)"
)
NOT_MEANT = _words(
    r"\b(?:if|whether|unless|suppose|supposing|assume|assuming)\b(?! you\b)(?:[^,]*|.*, (?:then )?the )\Z"
    r"|\b(?:wrong|incorrect|other|another|tempting|common|naive|previous|earlier|his|her|their|\w+'s(?<!it's)) \Z"
    r"|\b(?:each|every|per|an?|of(?! the| my)) (?:\w+ )?\Z"
    r"|\b(?:thought|might think|may think|not think|n't think|not sure|doubt|claims?)(?: that)? the (?:\w+ )?\Z"
)
LEADS_TO_A_VALUE = _words(
    rf"(?:{_DRESS}(?:(?:therefore|thus|then|clearly|indeed|actually|definitely|simply|just|exactly|approximately|about"
    r"|roughly|around|most|likely|probably|either|both|only|between|options?|choices?|letter|la|el|die|USD),?"
    r"|\w{1,12}(?:\(\w\))? ?=)){0,4}"
    rf"{_DRESS}\s{{0,8}}{_DRESS}"
)
A_BOUND = _words(rf"(?:at (?:least|most)|(?:more|less|greater|fewer) than|over|under|above|below|[<>≤≥]) ?{_DRESS}")
A_COMPARISON = _words(r" (?:more|less|fewer|times|higher|lower)\b")
OPEN_ENDED = _words(rf"{_DRESS} or (?:more|less|fewer|higher|lower)\b| otherwise\b")
TAKES_BACK = _words(
    r"\b(?:no,? wait|wait[,.!]? (?:no\b|(?:that|this)(?!(?:'s| is)? (?:right|correct|matches|works|checks))|actually)"
    r"|actually,? (?=it(?:'s| is| should)|the (?:\w+ )?answer|no\b)|I made (?:a mistake|an error)"
    r"|I (?:was wrong|forgot|misread|missed|meant?)|correction:|scratch that|on second thought"
    r"|(?P<of_the_last>which|that|this)(?: is|'s| was) (?:wrong|incorrect)(?=[.,:]))"
)
ASIDE = _words(
    r"(?:^|(?<=[.!?] ))[^\w\n]{0,6}"
    r"(?:(?:(?:double[- ]|quick |sanity |to |let me |let's )?(?:check|verify)|verification|note|confidence|sources?)"
    r" ?(?::|$)|here(?:'s| is) why|let me know"
    r"|would you like|do you want|feel free|if you(?:'d| would)? (?:like|want|need)|i hope|hope th)"
)

OR = _words(
    rf"{_DRESS}(?: [a-z]{{1,15}}){{0,2}}?,? ?\(?"
    rf"(?:\bor\b(?: {_UNSURE})?|(?<=, ){_UNSURE}|或者?|还是|\boder\b|\bou\b)"
    rf"(?: (?:it|the answer) (?:is|could be|might be))? ?{_DRESS}(?:\w ?= ?)?{_NAMED}{_DRESS}| ?/ ?"
)
AND = _words(rf"{_DRESS}(?:,? (?:and|nor|&) |, ?|[和与、]){_DRESS}{_NAMED}{_DRESS}|\)? \(?")
A_NEW_CLAUSE = _words(rf"{_DRESS} (?:is|was|would|has|does|fails|being)\b")

DENIED_BEFORE = _words(
    r"(?:(?:\bnot|n't|\bnever|\bcannot)(?: (?:be|equal|even|to|pick|choose|think|it's|it|is|the|answer)\b){0,4}"
    r"|\b(?:rather than|instead of|rul(?:es?|ed|ing) out|eliminat(?:es?|ed|ing)|exclud(?:es?|ing)|neither|nor"
    r"|(?:could|might|may) also be|unlike|nicht|pas|no es|не)"
    r"|\b(?:wrong|incorrect) (?:answers?|options?|choices?|ones?)(?: is| are)?|不是|不选|排除)"
    rf"{_DRESS}{_NAMED}{_DRESS}\Z"
    r"|(?:(?:\bcannot|can't|unable to|impossible to|no way to) (?:\w+ )?(?:determine|tell|say|know|answer|solve|decide)"
    r"|(?:\bnot|n't) (?:sure|certain|know|enough information|say|specify)|\bno idea)"
    r"(?:(?!\bbut\b|\bso\b|[;:]).)*\Z"
)
DENIED_AFTER = _words(
    rf"{_DRESS} ?(?:(?:is|are|was|seems?|would be) (?:also |both |all |clearly |tempting but )?"
    r"(?:wrong|incorrect|false|irrelevant|ruled out|a distractor)|(?:is|are|can)(?: ?not|n't|'t)"
    r"(?: (?:be )?(?:correct|right|it|the (?:\w+ )?(?:answer|one))\b|(?=[.,;]|$))|[❌✗✘]|都?(?:不对|不正确|错误))"
)
CONCLUDES = _words(r"(?:^|(?<=[.!?] ))(?:so|therefore|thus|hence|in total|altogether|finally)\b")
