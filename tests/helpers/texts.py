"""Seeded English sentences, of which no two are near-copies."""

import random
from functools import cache

from wordfreq import top_n_list


@cache
def _list_words():
    return [word for word in top_n_list("en", 3000)[300:] if word.isalpha()]


def generate_sentences(count, seed=0):
    generator = random.Random(seed)
    template = "The {} {} of the {} {} was {} with their {} {}."
    return [template.format(*generator.sample(_list_words(), 7)) for _ in range(count)]


def replace_one_word(sentence, generator):
    words = sentence.split()
    words[generator.randrange(1, len(words) - 1)] = generator.choice(_list_words())
    return " ".join(words)
