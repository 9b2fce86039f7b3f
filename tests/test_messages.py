from darkparse.messages import printable


def test_joiners_are_kept_and_controls_are_spelled_out():
    words = "\u0645\u06cc\u200c\u0631\u0648\u062f \U0001f469\u200d\U0001f692"
    assert printable(words) == words
    assert printable("a\x1b[2J\u202eb") == r"a\x1b[2J\u202eb"
