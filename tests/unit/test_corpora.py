import random

import pandas as pd
import pytest
from rapidfuzz.distance import Levenshtein

from conceptlab.config.data import Sentences
from conceptlab.data.corpora import combine_domains, find_overlaps, select_sentences
from conceptlab.data.documents import DocumentGroups, iter_documents
from conceptlab.data.near_copies import NearCopyIndex
from conceptlab.data.spool import TextSpool
from conceptlab.data.text import clean_text, normalize_text, split_paragraphs, split_words
from conceptlab.errors import InputError
from helpers.model_fixtures import SHARED, needs_shared
from helpers.texts import generate_sentences, replace_one_word

SIZES = Sentences(train=20, validation=4, test=6)


@pytest.fixture
def load_groups(request):
    def load_groups(documents, seed=0, covered=None):
        spool = TextSpool()
        request.addfinalizer(spool.__exit__)
        rows = ([each] if isinstance(each, str) else each for each in documents)
        return DocumentGroups(rows, spool, seed, covered)

    return load_groups


def get_split(table, split):
    return list(table.sentence[table.split == split])


def test_cleaning_and_normalizing():
    text = " Tom&amp;Jerry<br>R&D &copy=1\u200b cafe\u0301\n"
    assert clean_text(text) == "Tom&Jerry R&D &copy=1 café"
    assert clean_text("a cafÃ© isnâ€™t") == "a café isn’t"
    assert clean_text("if a<b and c>d, write to <email>") == "if a<b and c>d, write to <email>"
    assert normalize_text("It rose 5.2% in 2024!") == normalize_text("it ROSE 17% in 1999")
    assert normalize_text("It rose") != normalize_text("It fell")


@pytest.mark.parametrize(
    "document",
    [
        '<h1>A title</h1><p class="x">See <a href="/a?b=1">the <b>page</b></a>.</p><!-- note -->',
        "<style>p {color: red}</style><div>A title</div>See the page.<script>a<b</script>",
        "# A title\n\nSee [the page](https://example.org/a).",
        "A title\n\n> See **the page**.\n```",
    ],
)
def test_markup_is_removed_and_blocks_stay_apart(document):
    assert split_paragraphs(document) == ["A title", "See the page."]


def test_the_index_finds_what_a_naive_search_does():
    generator, stored = random.Random(0), generate_sentences(60)
    index, queries = NearCopyIndex(), stored[:10]
    index.add(*stored)
    for _ in range(4):
        queries += [replace_one_word(text, generator).upper() for text in queries[-10:]]
    expected = [
        any(Levenshtein.distance(split_words(query), split_words(text)) <= 2 for text in stored)
        for query in queries
    ]
    assert [query in index for query in queries] == expected
    assert 30 <= sum(expected) < 50


@pytest.mark.parametrize("seed", range(6))
def test_splits_neither_leak_nor_move(load_groups, seed):
    """Domains share sentences and near-copies, in documents of any size and under their own ids."""
    generator, pool = random.Random(seed), generate_sentences(260, seed)

    def generate_domain(name):
        texts = [
            generator.choice([text, text.lower(), replace_one_word(text, generator)])
            for text in generator.choices(pool, k=300)
        ]
        size = generator.choice([1, 2, 5])
        documents = [" ".join(texts[n : n + size]) for n in range(0, 300, size)]
        return [(text, f"{name}{n}" * (seed % 2)) for n, text in enumerate(documents)]

    corpora = [*map(generate_domain, "abc")]

    def select_all(train, order=1):
        sizes = Sentences(train=train, validation=8, test=15)
        groups = [load_groups(documents[::order], seed) for documents in corpora]
        pairs = zip("abc", groups, find_overlaps(groups, sizes), strict=True)
        tables = [select_sentences(g, sizes, e)[0].assign(domain=name) for name, g, e in pairs]
        return [*tables, combine_domains(tables, sizes)]

    small, large = select_all(25), select_all(70, order=-1)
    for first, second in zip(small, large, strict=True):
        assert second.split.value_counts().to_dict() == {"train": 70, "test": 15, "validation": 8}
        assert get_split(first, "train") == get_split(second, "train")[:25]
        assert all(get_split(first, s) == get_split(second, s) for s in ("validation", "test"))
        assert second.sentence.map(normalize_text).is_unique
        assert second.groupby(["domain", "document"]).split.nunique().max() == 1
    everything = pd.concat(large)
    training = [*map(split_words, get_split(everything, "train"))]
    for words in map(split_words, everything.sentence[everything.split != "train"]):
        assert min(Levenshtein.distance(words, other) for other in training) > 2


def test_domains_with_the_same_documents_need_no_exclusion(load_groups):
    texts = generate_sentences(100)
    assert find_overlaps([load_groups(texts), load_groups(texts[30:])], SIZES) == [{}, {}]


def test_a_corpus_of_exactly_the_needed_size_is_enough(load_groups):
    texts = generate_sentences(30)
    assert sorted(select_sentences(load_groups(texts), SIZES)[0].sentence) == sorted(texts)
    with pytest.raises(InputError, match="only 19 train sentences of the 20 needed"):
        select_sentences(load_groups(texts[1:]), SIZES)


def test_each_split_is_spread_over_long_documents(load_groups):
    documents = [" ".join(generate_sentences(80, seed)) for seed in range(60)]
    table, _ = select_sentences(
        load_groups(documents), Sentences(train=200, validation=30, test=50)
    )
    counts = table.groupby("split").document.nunique().to_dict()
    assert counts == {"test": 10, "validation": 6, "train": 44}


def test_documents_with_one_id_stay_in_one_split(load_groups):
    texts = generate_sentences(200)
    table, _ = select_sentences(load_groups((t, str(n // 8)) for n, t in enumerate(texts)), SIZES)
    assert table.groupby(table.sentence.map(texts.index) // 8).split.nunique().max() == 1


def test_other_languages_are_dropped_and_counted(load_groups):
    foreign = ["Er hat das Buch gelesen.", "यह एक बहुत अच्छा वीडियो है।", "Le chat dort sur la table."]
    with pytest.raises(InputError, match="not English: 3"):
        select_sentences(load_groups([*foreign, *generate_sentences(29)]), SIZES)


def test_a_concept_file_limits_the_sentences_and_keeps_its_documents_whole(load_groups):
    texts = [" ".join(generate_sentences(2, seed)) for seed in range(100)]
    table, _ = select_sentences(load_groups(texts, covered=set(texts[:50])), SIZES)
    assert set(table.sentence) <= set(texts[:50])


def test_combined_has_equal_parts_also_of_identical_domains(load_groups):
    table = select_sentences(load_groups(generate_sentences(30)), SIZES)[0]
    domains = [table.assign(domain=name) for name in "abc"]
    combined = combine_domains(domains, SIZES)
    assert sorted(combined[combined.split == "train"].domain.value_counts()) == [6, 7, 7]
    assert combined.sentence.is_unique
    pd.testing.assert_frame_equal(combine_domains(domains[::-1], SIZES), combined)


@needs_shared
def test_the_youtube_sample_has_enough_text(load_groups):
    documents = iter_documents([SHARED / "data/corpora/youtube.jsonl"], "text", None)
    sizes = Sentences(train=180, validation=8, test=70, max_words=35)
    assert len(select_sentences(load_groups(documents), sizes)[0]) == 258
