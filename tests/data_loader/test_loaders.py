from functools import partial

import pytest

from eval_protocol.data_loader import DynamicDataLoader, EvaluationRowJsonlDataLoader, InlineDataLoader
from eval_protocol.data_loader.models import DataLoaderResult, EvaluationDataLoader
from eval_protocol.exceptions import ConfigurationError, DatasetError
from eval_protocol.models import EvaluationRow, Message


def rows(*truths):
    return [EvaluationRow(ground_truth=truth) for truth in truths]


def test_inline_rows_are_preprocessed_copies_that_say_where_they_came_from():
    given = rows(1, 2)
    messages = [[Message(role="user", content="Hi")]]
    (result,) = InlineDataLoader(rows=given, messages=messages, description="Few", preprocess_fn=lambda r: r[1:]).load()
    assert [(row.ground_truth, row.messages) for row in result.rows] == [(2, []), (None, messages[0])]
    assert result.rows[1].input_metadata.dataset_info == {
        "data_loader_type": "InlineDataLoader",
        "data_loader_variant_id": "inline",
        "data_loader_variant_description": "Few",
        "data_loader_preprocessed": True,
        "data_loader_num_rows": 3,
        "data_loader_num_rows_after_preprocessing": 2,
        "data_loader_row_idx": 1,
    }
    assert given[1].input_metadata.dataset_info is None


def test_each_generator_is_run():
    def easy():
        """The easy ones."""
        return rows(1)

    results = DynamicDataLoader(generators=[easy, partial(rows, 2)]).load()
    assert [(result.variant_id, result.rows[0].ground_truth) for result in results] == [("easy", 1), ("rows", 2)]
    assert results[0].variant_description == "The easy ones."


def test_a_file_loader_keeps_the_rows_own_info(save):
    (result,) = EvaluationRowJsonlDataLoader(jsonl_path=save("a.jsonl", '{"question": "q", "level": 2}')).load()
    assert result.rows[0].input_metadata.dataset_info.items() >= {"level": 2, "data_loader_variant_id": "jsonl"}.items()


def test_a_subclass_can_mark_its_rows_preprocessed():
    class Loader(EvaluationDataLoader):
        def variants(self):
            return [lambda: DataLoaderResult(rows(1), "mine", "done", preprocessed=True)]

    assert len(Loader(preprocess_fn=lambda _: []).load()[0].rows) == 1


def test_mistakes_are_named():
    with pytest.raises(ConfigurationError, match="rows or messages"):
        InlineDataLoader()
    with pytest.raises(ConfigurationError, match="one list per row"):
        InlineDataLoader(messages=[Message(role="user")])
    with pytest.raises(DatasetError, match="gave a dict"):
        DynamicDataLoader(generators=[lambda: [{}]]).load()
    with pytest.raises(DatasetError, match=r"preprocess_fn .* NoneType"):
        InlineDataLoader(rows=rows(1), preprocess_fn=lambda _: None).load()
