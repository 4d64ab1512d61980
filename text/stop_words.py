"""English words that say nothing about an image."""

ARTICLES = frozenset({"a", "an", "the"})

_PREPOSITIONS = """
    about above across against along alongside amid among around at atop before behind below beneath beside between
    beyond by during for from in into near of on onto over through to toward towards under underneath upon with within
    without
"""
_OTHERS = """
    after again all also am and another any are as be been being both but can could did do does doing down each few
    had has have having he her here hers herself him himself his how i if is it its itself just may me might more most
    much my no nor not off once only or other others our out own same she should so some something such than that
    their them themselves then there these they this those too up very was we were what when where which while whilst
    who whom whose will would you your 's 're 've 'll 'd 'm n't
"""

PREPOSITIONS = frozenset(_PREPOSITIONS.split())
STOP_WORDS = ARTICLES | PREPOSITIONS | frozenset(_OTHERS.split())
