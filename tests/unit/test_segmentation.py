import pytest

from conceptlab.languages.english.segmentation import split_sentences


@pytest.mark.parametrize(
    "sentences",
    [
        ["It holds, as Alder et al. reported.", "Lee et al. (2020) and Wu et al. [3] agree."],
        ["See Fig. 2, Figs. 3 and 4, Fig. S1, Eq. 5 and Tab. 6.", "It took approx. three hours."],
        ["We test encoders, e.g. BERT, and papers, e.g. The Times.", "Both help, cf. Table 2."],
        ["Dr. Smith met Mr. J. K. Rowling in the U.S. on Jan. 5.", "He paid $3.50."],
        ["It is ranked No. 5, i.e. We Build lost.", "The error is small w.r.t. The Baseline."],
        ["We solve many tasks.", "Models read the book.", "Nobody sold the car.", "Dogs bark."],
        ["great story.", "i loved it!", "did you?", "lol"],
        ['The box is 5" wide.', "They sold it.", 'The bowl is 6" tall.'],
    ],
)
def test_sentences_end_at_boundaries_and_not_at_abbreviations(sentences):
    assert split_sentences(" ".join(sentences)) == sentences
