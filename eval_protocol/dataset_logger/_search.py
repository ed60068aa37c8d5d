"""Full-text search: what people type, as an FTS5 query that cannot be malformed."""

import functools
import hashlib
import re

from eval_protocol.dataset_logger._snapshot import bindable, spelt_out

_TERM = re.compile(r'"([^"]*)"|(\S+)')


@functools.lru_cache(maxsize=64)
def experiment_token(experiment_id: str) -> str:
    """One word for an experiment, so that a search inside it is an intersection in the index."""
    return hashlib.sha256(experiment_id.encode()).hexdigest()[:16]


def search_query(text: str, experiment_id: str | None = None) -> str | None:
    """The argument of `rollout_text MATCH ?` that finds rows with all these words, or None when there is no word.

    "Quoted words" must be adjacent, and a `*` at the end of a word matches any ending. Nothing else is syntax.
    """
    terms = []
    for phrase, word in _TERM.findall(bindable(text.replace("\0", " "))):
        if any(character.isalnum() for character in phrase or word):
            quoted = (phrase or word).replace('"', " ")
            star = "*" if word.endswith("*") else ""
            forms = [f'text: "{form}"{star}' for form in dict.fromkeys([quoted, spelt_out(quoted)])]
            terms.append(f"({' OR '.join(forms)})" if len(forms) > 1 else forms[0])
    if terms and experiment_id is not None:
        terms.append(f'experiment: "{experiment_token(bindable(experiment_id))}"')
    return " AND ".join(terms) or None
