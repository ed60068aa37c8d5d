"""Scripts that stand in for hosted models in the guides."""

import json
import re

from tests.agents.client import calling
from tests.support.judges import shown
from tests.support.model_server import last_text

MENDED = {
    "sum": "print(sum(map(int, input().split())))",
    "median": "numbers = sorted(map(int, input().split())); print(numbers[len(numbers) // 2])",
}


def coder(request):
    """Reads the program and mends it, but only claims to have mended the leap years."""
    task, results = request["messages"][0]["content"], sum(message["role"] == "tool" for message in request["messages"])
    code = next((code for word, code in MENDED.items() if word in task), None)
    if results == 0:
        return calling("bash", json.dumps({"command": "cat main.py"}), "read")
    if results == 1 and code:
        return calling("write_file", json.dumps({"path": "main.py", "content": code}), "write")
    return "I have mended it."


def shop_judge(request):
    """Fails a rude reply, and a wrong one only if it has been told the shop's rule."""
    material = " ".join(shown(request).values())
    is_due = int(re.search(r"came (\d+) days", material)[1]) <= 30
    if "wasting" in material:
        return "It is rude.\nVERDICT: FAIL"
    if "for 30 days" in json.dumps(request["messages"]) and is_due != ("Yes," in last_text(request)):
        return "It goes against the rule.\nVERDICT: FAIL"
    return "It is polite.\nVERDICT: PASS"
