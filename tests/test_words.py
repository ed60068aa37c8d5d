from eval_protocol._words import changed_words


def test_the_words_around_a_change_are_cut_between_words():
    before = "In the year 1945 the long war was finally {} and people counted as many as 1234567 days."
    shown = changed_words(before.format("over"), before.format("won"))
    assert shown == "…1945 the long war was finally [-over-]{+won+} and people counted as many as…"
    assert changed_words(before.format("all over"), before.format("all won")).startswith("… the long war")
