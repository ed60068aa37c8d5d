"""Scripted players that see only what a model would. Their wins prove that the rewards can be earned."""

import json
import re
from collections import Counter

from tests.environments.support import calls
from tests.support.model_server import last_text
from tests.support.side_envs import ROOT

WORDS = (ROOT / "examples/wordle/words.txt").read_text().split()


def _marks(guess, secret):
    unmatched = Counter(letter for letter, tried in zip(secret, guess, strict=True) if letter != tried)
    marks = ""
    for tried, letter in zip(guess, secret, strict=True):
        misplaced = tried != letter and unmatched[tried] > 0
        unmatched[tried] -= misplaced
        marks += "G" if tried == letter else "Y" if misplaced else "X"
    return marks


def wordle(request):
    shown = "\n".join(message["content"] for message in request["messages"] if message["role"] == "user")
    clues = [
        (word.replace(" ", "").lower(), marks.replace(" ", ""))
        for word, marks in re.findall(r"Feedback:\n(.{9})\n(.{9})", shown)
    ]
    return f"[{next(word for word in WORDS if all(_marks(guess, word) == marks for guess, marks in clues))}]"


def miniwob(request):
    page = last_text(request)
    goal = re.search("goal: (.*)", page)[1]
    first_turn = all(message["role"] != "assistant" for message in request["messages"])

    def element(description):
        return re.search(rf"\[(\d+)\] {re.escape(description)}", page)[1]

    if label := re.match(r'Click on the "(.*)" button', goal):
        return f"click('{element(f'button {label[1]!r}')}')"
    if not first_turn:
        return f"""click('{element("button 'Submit'")}')"""
    if text := re.match(r'Enter "(.*)" into', goal):
        return f"fill('{element('textbox')}', '{text[1]}')"
    return f"select_option('{element('combobox')}', '{re.match('Select (.*) from the list', goal)[1]}')"


def support_agent(request):
    if request["messages"][-1]["role"] == "user":
        return calls(("look_up_order", {}))
    if "inside" in last_text(request):
        return calls(("refund", {"message": "Thank you for writing. We have refunded you."}))
    return calls(("decline", {"message": "Thank you for writing. I am sorry, but it is too late for a refund."}))


def note_taker(request):
    if request["messages"][-1]["role"] == "user":
        return calls(*[("note", {"number": int(number)}) for number in re.findall(r"\d+", last_text(request))])
    return calls(("total", {})) if last_text(request) == "Noted." else f"The total is {json.loads(last_text(request))}."
