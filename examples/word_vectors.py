"""Classify texts as bags of word vectors.

The texts are the opening paragraphs of the docstrings in your installed SciPy, and the label is the
subpackage. The word vectors are learned here, from which words occur together in the training
texts. With vectors trained on a large corpus, replace `word_vectors` and keep the rest.
"""

import argparse
import inspect
import re
from importlib import import_module

import numpy as np
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import normalize

import bochner as bo

TOPICS = ["linalg", "ndimage", "optimize", "signal", "stats"]


def docstrings(topic):
    """Return what each function's docstring says before its first heading."""
    module = import_module(f"scipy.{topic}")
    functions = [vars(module).get(name) for name in sorted(module.__all__)]
    texts = [inspect.getdoc(each) or "" for each in functions if inspect.isfunction(each)]
    openings = [re.split(r"\n[^\n]+\n---+\n", text)[0] for text in texts]
    return list(dict.fromkeys(text for text in openings if len(text.split()) >= 5))


def word_vectors(counts, size):
    """Latent semantic analysis: words that share texts get similar vectors, of length 1."""
    return normalize(TruncatedSVD(size, random_state=0).fit(counts).components_.T)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="use three subpackages")
    topics = TOPICS[:3] if parser.parse_args().quick else TOPICS
    texts, labels = np.array([(text, topic) for topic in topics for text in docstrings(topic)]).T
    train, test = train_test_split(np.arange(len(texts)), stratify=labels, random_state=0)

    words = TfidfVectorizer(token_pattern=r"[a-z]{3,}", stop_words="english", min_df=2)
    tfidf = words.fit(texts[train]).transform(texts)
    vectors = word_vectors(tfidf[train], 12)
    # A bag may not be empty, so a text with no known word gets one vector of zeros.
    bags = bo.Bags([vectors[text.indices] if text.nnz else np.zeros((1, 12)) for text in tfidf])
    means = np.array([bag.mean(axis=0) for bag in bags])

    print(f"SciPy's docstrings, {len(topics)} subpackages: accuracy on {len(test)} held-out texts.")
    for name, model, inputs in [
        ("bags of word vectors", bo.BagClassifier(random_state=0), bags),
        ("baseline: mean word vector", LogisticRegression(C=100, max_iter=1000), means),
        ("baseline: TF-IDF", LogisticRegression(C=100, max_iter=1000), tfidf),
    ]:
        model.fit(inputs[train], labels[train])
        print(f"{name:28}{model.score(inputs[test], labels[test]):.2f}")


if __name__ == "__main__":
    main()
