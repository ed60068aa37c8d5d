"""The stored format. docs/store.md describes it for people who query the file themselves.

Every write takes the next change number inside its transaction, so the numbers are unique and in commit order. Times
are seconds since the epoch. Text columns are previews that are safe to bind; the JSON holds the exact text.
"""

APPLICATION_ID = int.from_bytes(b"EvPr")
VERSION = 2

PROCESSES = """SELECT process FROM rollouts WHERE process IS NOT NULL
    UNION SELECT process FROM experiments WHERE process IS NOT NULL"""

_VERSION_1 = (
    "CREATE TABLE counter (last_change INTEGER NOT NULL)",
    "INSERT INTO counter VALUES (0)",
    """CREATE TABLE experiments (
        experiment_id TEXT NOT NULL PRIMARY KEY,
        invocation_id TEXT,
        name TEXT NOT NULL,
        model TEXT,
        kind TEXT NOT NULL,
        status TEXT NOT NULL,       -- running, finished or aborted; it overrides the JSON's
        implicit INTEGER NOT NULL,  -- 1: made for rows that came with no record, so its figures come from its rows
        process TEXT,               -- who runs it; NULL once it has ended
        created_at REAL NOT NULL,
        updated_at REAL NOT NULL,
        change INTEGER NOT NULL,
        data TEXT NOT NULL          -- the Experiment, as JSON
    )""",
    "CREATE INDEX experiments_by_change ON experiments (change)",
    "CREATE INDEX experiments_by_age ON experiments (created_at)",
    "CREATE INDEX experiments_by_invocation ON experiments (invocation_id)",
    "CREATE INDEX experiments_running ON experiments (process) WHERE process IS NOT NULL",
    """CREATE TABLE rollouts (
        id INTEGER PRIMARY KEY,     -- the change number of its first write
        rollout_id TEXT NOT NULL UNIQUE,
        experiment_id TEXT NOT NULL,
        invocation_id TEXT,
        run_id TEXT,
        row_id TEXT,
        row_index INTEGER NOT NULL, -- -1 when the row has none
        run_index INTEGER NOT NULL, -- likewise
        eval_name TEXT,
        model TEXT,
        outcome TEXT NOT NULL,      -- running, scored, invalid, error or aborted
        score REAL,                 -- NULL unless scored
        truncated INTEGER NOT NULL,
        message_count INTEGER NOT NULL,
        turns INTEGER NOT NULL,     -- assistant messages
        prompt_tokens INTEGER,
        completion_tokens INTEGER,
        total_tokens INTEGER,
        cost_dollars REAL,
        duration_seconds REAL,
        step INTEGER,
        group_id TEXT,
        advantage REAL,
        created_at REAL NOT NULL,
        updated_at REAL NOT NULL,
        change INTEGER NOT NULL,
        process TEXT,               -- who runs it; NULL once it has ended
        own_experiment_id TEXT,     -- the row's own id, when it was made by hand and is listed with others like it
        metrics TEXT,               -- {name: score} of a scored row's valid metrics, as JSON
        cause TEXT,
        question TEXT NOT NULL,
        answer TEXT NOT NULL,
        expected TEXT,
        reason TEXT
    )""",
    "CREATE INDEX rollouts_by_change ON rollouts (change)",
    "CREATE INDEX rollouts_in_order ON rollouts (experiment_id, row_index, run_index)",
    "CREATE INDEX rollouts_by_score ON rollouts (experiment_id, score, id, outcome, truncated, total_tokens, row_id)",
    "CREATE INDEX rollouts_unscored ON rollouts (experiment_id, outcome, cause) WHERE outcome != 'scored'",
    "CREATE INDEX rollouts_by_step ON rollouts (experiment_id, step, group_id, score) WHERE step IS NOT NULL",
    "CREATE INDEX rollouts_running ON rollouts (process) WHERE process IS NOT NULL",
    "CREATE INDEX rollouts_made_by_hand ON rollouts (own_experiment_id) WHERE own_experiment_id IS NOT NULL",
    # The whole row, with its token ids and images, which no list query has to step over.
    "CREATE TABLE rollout_data (id INTEGER PRIMARY KEY, data TEXT NOT NULL)",
    # The messages that a running row has gained since it was last written whole.
    """CREATE TABLE rollout_progress (
        id INTEGER NOT NULL,
        position INTEGER NOT NULL,
        message TEXT NOT NULL,
        PRIMARY KEY (id, position)
    )""",
    # The text of rows that have ended. Its rowid is rollouts.id.
    "CREATE VIRTUAL TABLE rollout_text USING fts5(text, experiment, columnsize=0)",
    # A NULL rollout_id stands for the experiment with all its rows.
    "CREATE TABLE deletions (change INTEGER PRIMARY KEY, experiment_id TEXT NOT NULL, rollout_id TEXT)",
    f"PRAGMA application_id = {APPLICATION_ID}",
)

_CALL_COLUMNS = {
    "role": "coalesce({}, 'policy')",
    **dict.fromkeys(("model", "parent", "finish_reason", "started_at", "duration_seconds"), "{}"),
    **dict.fromkeys(("cached", "scoring", "discarded"), "coalesce({}, 0)"),
    **dict.fromkeys(("usage.prompt_tokens", "usage.completion_tokens", "usage.total_tokens"), "{}"),
}


def _call_columns(call: str) -> str:
    columns = [
        form.format(f"json_extract({call}, '$.{path}')") + f" AS {path.rpartition('.')[2]}"
        for path, form in _CALL_COLUMNS.items()
    ]
    return ", ".join([*columns, f"json_extract({call}, '$.cost.total_cost_dollar') AS cost_dollars"])


ADDED_TABLES = (
    # The calls that a running row has gained since it was last written whole.
    """TABLE rollout_progress_calls (
        id INTEGER NOT NULL,
        position INTEGER NOT NULL,
        data TEXT NOT NULL,         -- the CallDelta, as JSON
        PRIMARY KEY (id, position)
    )""",
    # A view, since the row's JSON has its calls already: it costs a write nothing, and cannot disagree with the row.
    f"""VIEW calls AS
        SELECT r.id, r.rollout_id, r.experiment_id, c.key AS position, {_call_columns("c.value")}
        FROM rollouts r CROSS JOIN rollout_data d ON d.id = r.id
            CROSS JOIN json_each(d.data, '$.execution_metadata.calls') c WHERE c.type = 'object'
        UNION ALL SELECT r.id, r.rollout_id, r.experiment_id, c.position, {_call_columns("c.data")}
        FROM rollout_progress_calls c JOIN rollouts r ON r.id = c.id""",
    """TABLE labels (
        id INTEGER PRIMARY KEY,     -- rollouts.id
        passed INTEGER NOT NULL,
        note TEXT NOT NULL,
        labelled_at REAL NOT NULL,
        drawn_at_random INTEGER NOT NULL,
        source TEXT NOT NULL
    )""",
)

OUTDATED = "spending IS NULL AND process IS NULL"
"""Rows that have ended, and that were last written in version 1."""

ADDED_IN_VERSION_2 = (
    # {role: [calls, total tokens, dollars]}, as JSON. Writers of version 1 name their columns, and so leave it NULL.
    "ALTER TABLE rollouts ADD COLUMN spending TEXT",
    f"CREATE INDEX rollouts_outdated ON rollouts (id) WHERE {OUTDATED}",
    *(f"CREATE {definition}" for definition in ADDED_TABLES),
    # It serves writers of version 1 too. REPLACE does not fire it.
    """CREATE TRIGGER rollouts_deleted AFTER DELETE ON rollouts BEGIN
        DELETE FROM labels WHERE id = old.id;
        DELETE FROM rollout_progress_calls WHERE id = old.id;
    END""",
)

STATEMENTS = (*_VERSION_1, *ADDED_IN_VERSION_2, f"PRAGMA user_version = {VERSION}")
